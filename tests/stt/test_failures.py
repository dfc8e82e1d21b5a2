"""Every failure is an `APIError` with its cause and remedy, and a retry loses nothing."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as PlainServer
from livekit.agents import APIConnectOptions, APIError, APIStatusError
from livekit.agents.stt import FallbackAdapter

from tests.support.serving import free_port, serve, tone_stt, until
from tests.support.streams import Recorded, finals_of
from tests.support.tones import LoudnessVAD, ToneEngine, frames, say, script

QUICK = APIConnectOptions(max_retry=2, retry_interval=0.01)
PATIENT = APIConnectOptions(max_retry=1000, retry_interval=0.02)


async def failure_of(stt, conn_options=QUICK):
    async with Recorded(stt.stream(conn_options=conn_options)) as heard:
        heard.push(script("hello", 1))
        with pytest.raises(APIError) as raised:
            await heard.ended()
    return raised.value


def errors_of(stt):
    errors = []
    stt.on("error", errors.append)
    return errors


async def test_a_server_that_is_not_there_is_named_after_the_retries():
    url = f"ws://127.0.0.1:{free_port()}"
    stt = tone_stt(url)
    errors = errors_of(stt)
    message = str(await failure_of(stt))
    assert url in message
    assert "vibeasr serve" in message
    assert [error.recoverable for error in errors if not error.error.body] == [True, True, False]


async def test_a_wrong_key_is_not_retried_or_logged(caplog, monkeypatch):
    async with serve(ToneEngine(), api_key="right") as server:
        error = await failure_of(tone_stt(server.url, api_key="wrong-key"))
        monkeypatch.setenv("VIBEASR_API_KEY", "right\n")
        monkeypatch.setenv("VIBEASR_URL", server.url)
        assert (await finals_of(tone_stt(None), say("yes")))[0].text == "yes"
    assert isinstance(error, APIStatusError)
    assert (error.status_code, error.retryable) == (401, False)
    assert "VIBEASR_API_KEY" in str(error)
    assert "wrong-key" not in repr(error) + caplog.text


@pytest.mark.parametrize(
    ("options", "message"), [({"language": "zh"}, "one of de, en"), ({"shared_mic": True}, "unset")]
)
async def test_what_the_server_cannot_do_is_refused(options, message):
    async with serve(ToneEngine()) as server:
        error = await failure_of(tone_stt(server.url, **options))
    assert message in str(error)
    assert not error.retryable


async def test_something_else_at_the_url_is_named_as_such():
    async def chatter(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_str("hello")
        await socket.receive()
        return socket

    app = web.Application()
    app.router.add_get("/other/v1/stream", chatter)
    async with PlainServer(app) as server:
        assert "protocol version 1" in str(await failure_of(tone_stt(str(server.make_url("")))))
        assert "same version" in str(await failure_of(tone_stt(str(server.make_url("/other/")))))


async def test_an_engine_that_hangs_times_out():
    engine = ToneEngine()
    engine.running.clear()
    async with serve(engine) as server:
        options = APIConnectOptions(max_retry=0, timeout=0.5)
        assert "did not answer in time" in str(await failure_of(tone_stt(server.url), options))


async def test_a_broken_vad_is_an_error_and_not_deafness():
    class Broken(LoudnessVAD):
        def stream(self):
            raise OSError("no model")

    async with serve(ToneEngine()) as server:
        assert "the VAD failed" in str(await failure_of(tone_stt(server.url, vad=Broken())))


@pytest.mark.parametrize("options", [{}, {"vad": None}])
async def test_a_restart_mid_sentence_replays_the_audio_at_its_own_times(options):
    first = serve(ToneEngine(window_s=1.0), port := free_port())
    await first.start()
    stt = tone_stt(first.url, **options)
    errors = errors_of(stt)
    async with Recorded(stt.stream(conn_options=PATIENT)) as heard:
        heard.push(script("hello", 3, "one two three four five six", 0.04))
        await until(lambda: any("four" in text for text in heard.texts("interim")))
        await first.aclose()
        heard.push(script("seven", 3, "bye"))
        await until(lambda: len(errors) >= 5)
        async with serve(ToneEngine(window_s=1.0), port):
            finals = await heard.finish()
    assert [final.text for final in finals] == ["hello", "one two three four five six seven", "bye"]
    starts = [final.start_time - finals[0].start_time for final in finals]
    assert starts == pytest.approx([0, 3.2, 7.84], abs=0.03)


async def test_a_drain_lets_the_utterance_finish_and_is_no_error():
    old, new = ToneEngine(), ToneEngine()
    async with serve(old) as leaving, serve(new) as staying:
        stt = tone_stt(leaving.url)
        errors = errors_of(stt)
        async with Recorded(stt.stream()) as heard:
            heard.push(script("one two", 0.04))
            await heard.wait_for("interim", "one two")
            # A load balancer would give the next connection to the other replica.
            object.__setattr__(
                stt.options.endpoint, "url", tone_stt(staying.url).options.endpoint.url
            )
            drained = asyncio.create_task(leaving.drain(20))
            await asyncio.sleep(0.1)
            heard.push(script("three", 2))
            await drained
            heard.push(say("four"))
            finals = await heard.finish()
    assert [final.text for final in finals] == ["one two three", "four"]
    assert (old.streams[0].finished, new.streams[0].finished, errors) == (1, 1, [])


async def test_audio_that_the_engine_fails_on_is_a_gap_and_the_rest_gets_through(monkeypatch):
    engine = ToneEngine()
    decode = engine.decode

    async def allergic(audio, priority):
        decoded = await decode(audio, priority)
        if any("stop" in segment.text for segment in decoded.segments):
            raise MemoryError
        return decoded

    monkeypatch.setattr(engine, "decode", allergic)
    async with serve(engine) as server:
        stt = tone_stt(server.url)
        errors = errors_of(stt)
        async with Recorded(stt.stream(conn_options=QUICK)) as heard:
            heard.push(script("one", 2, "stop", 2, "two"))
            finals = await heard.finish()
    assert [final.text for final in finals] == ["one", "two"]
    (gap,) = [e.error.body for e in errors if e.error.body["code"] == "gap"]
    assert gap["start_s"] == pytest.approx(2.2)


async def test_speech_past_the_backlog_is_reported_and_the_oldest_is_kept(monkeypatch):
    monkeypatch.setattr("livekit_vibeasr.stt.stream.BACKLOG_S", 1.0)
    port = free_port()
    stt = tone_stt(f"ws://127.0.0.1:{port}")
    errors = errors_of(stt)
    async with Recorded(stt.stream(conn_options=PATIENT)) as heard:
        heard.push(script("one two three four five", 1, "six", 1))
        await until(lambda: any("has no text" in str(e.error) for e in errors))
        async with serve(ToneEngine(), port):
            await heard.wait_for("final", "one two three four five")
            heard.push(say("seven"))
            assert [final.text for final in await heard.finish()][1:] == ["seven"]


async def test_a_fallback_adapter_fails_over_from_a_dead_server():
    async with serve(ToneEngine()) as server:
        adapter = FallbackAdapter([tone_stt(f"ws://127.0.0.1:{free_port()}"), tone_stt(server.url)])
        changes = []
        adapter.on("stt_availability_changed", changes.append)
        async with Recorded(adapter.stream()) as heard:
            await until(lambda: changes)
            await asyncio.sleep(0.1)
            heard.push(script("hello there", 1))
            await heard.wait_for("final", "hello there")
        assert (await adapter.recognize(list(frames(say("yes"))))).alternatives[0].text == "yes"
        await adapter.aclose()
    assert not changes[0].available


async def test_closing_a_stream_releases_its_connection():
    engine = ToneEngine()
    async with serve(engine) as server:
        stt = tone_stt(server.url)
        stream = stt.stream()
        await until(lambda: engine.streams)
        await stt.aclose()
        await until(lambda: engine.streams[0].closed)
        with pytest.raises(RuntimeError):
            stream.push_frame(next(frames(say("one"))))
