"""The transcription endpoint, through OpenAI's own client."""

import asyncio
import io
import wave

import aiohttp
import numpy as np
import openai
import pytest

from livekit_vibeasr.core.audio import SAMPLE_RATE, to_samples
from livekit_vibeasr.core.offline import (
    MAX_PROMPT_CHARS,
    MAX_UPLOAD_BYTES,
    MODELS_PATH,
    TRANSCRIPTIONS_PATH,
    ErrorReply,
    ModelList,
    Transcription,
)
from livekit_vibeasr.core.protocol import STREAM_PATH, Open, VoiceCalibration
from livekit_vibeasr.engines.base import ModelError, OfflineResult, Priority
from livekit_vibeasr.server.transcriptions import endpoint, upload
from tests.support.offline import ScriptedOffline, said
from tests.support.serving import serve, until
from tests.support.tones import ToneEngine

TRANSCRIPT = OfflineResult(
    (said(0, 1.5, 0, "Ship <b>it</b>."), said(3, 3.5, 27, "好。"), said(3.5, 4, None, "Bye.")),
    unfinished=(range(to_samples(1.5), to_samples(3)),),
)
TEXT = "Ship <b>it</b>. [not transcribed] 好。 Bye."


def to_wav(pcm, rate=SAMPLE_RATE):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(pcm.tobytes())
    return file.getvalue()


def wav(seconds=4, rate=16_000):
    return to_wav(np.full(seconds * rate, 8192, np.int16), rate)


def http(server, path):
    return server.url.replace("ws", "http", 1) + path


def client(server, key="none"):
    return openai.AsyncOpenAI(base_url=http(server, "/v1"), api_key=key, max_retries=0)


async def create(server, file=None, key="none", **options):
    async with client(server, key) as openai_client:
        return await openai_client.audio.transcriptions.create(
            model="whisper-1", file=wav() if file is None else file, **options
        )


async def rejection(server, file=None, **options):
    with pytest.raises(openai.APIStatusError) as caught:
        await create(server, file, **options)
    return caught.value


@pytest.fixture
def offline():
    return ScriptedOffline(lambda audio, context: TRANSCRIPT)


@pytest.fixture
async def server(offline):
    async with serve(None, offline=offline) as server:
        yield server


async def test_the_model_gets_the_audio_and_the_prompt_as_its_context(server, offline):
    reply = await create(server, prompt=" Siobhán, 北京\n", language="en", temperature=0)

    ((audio, context),) = offline.calls
    assert reply.text == TEXT
    assert context == "Siobhán, 北京"
    assert len(audio) == 4 * SAMPLE_RATE and audio[SAMPLE_RATE] == pytest.approx(0.25, abs=0.001)


async def test_diarized_json_has_speakers_times_and_what_is_unfinished(server):
    reply = await create(server, response_format="diarized_json", chunking_strategy="auto")

    assert [(s.speaker, s.start, s.end, s.text) for s in reply.segments] == [
        ("A", 0, 1.5, "Ship <b>it</b>."),
        ("B1", 3, 3.5, "好。"),
        ("unknown", 3.5, 4, "Bye."),
    ]
    openai.types.audio.TranscriptionDiarized.model_validate(reply.to_dict())
    ours = Transcription.model_validate(reply.to_dict())
    assert (ours.duration, ours.model, ours.text) == (4, "scripted-offline", TEXT)
    assert [(gap.start, gap.end) for gap in ours.unfinished] == [(1.5, 3)]


async def test_verbose_json_has_a_segment_for_what_is_unfinished(server):
    reply = await create(server, response_format="verbose_json", language="en")

    openai.types.audio.TranscriptionVerbose.model_validate(reply.to_dict())
    assert (reply.text, reply.language, reply.duration, reply.words) == (TEXT, "en", 4, None)
    assert [(s.id, s.start, s.end, s.text) for s in reply.segments[:2]] == [
        (0, 0, 1.5, "Ship <b>it</b>."),
        (1, 1.5, 3, "[not transcribed]"),
    ]


@pytest.mark.parametrize(
    ("form", "kinds"), [("json", ["delta"]), ("diarized_json", ["segment"] * 3)]
)
async def test_a_streamed_reply_is_events_that_end_with_the_whole_text(server, form, kinds):
    async with client(server) as openai_client:
        stream = await openai_client.audio.transcriptions.create(
            model="any", file=wav(), response_format=form, stream=True
        )
        events = [event async for event in stream]

    assert [event.type.rpartition(".")[2] for event in events] == [*kinds, "done"]
    assert events[-1].text == TEXT


@pytest.mark.parametrize(
    ("form", "part"),
    [
        ("text", TEXT),
        ("srt", "2\n00:00:01,500 --> 00:00:03,000\n[not transcribed]\n\n3\n"),
        ("srt", "00:00:03,500\nB1: 好。\n"),
        ("vtt", "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\n<v A>Ship &lt;b&gt;it"),
    ],
)
async def test_text_formats(server, form, part):
    assert part in await create(server, response_format=form)


class HalvingEmbedder:
    name = "halves"
    calibration = VoiceCalibration(noise_s=1, noise=0, same_voice=0.7, same_name=0.8)

    async def annotate(self, segments, audio, priority):
        (segment,) = segments
        assert (segment.start, segment.end, priority) == (0, len(audio), Priority.OFFLINE)
        middle = len(audio) // 2
        return [
            segment.model_copy(update={"text": segment.text[:1], "end": middle}),
            segment.model_copy(
                update={"text": segment.text[1:], "start": middle, "embedding": (1.0, 0.0)}
            ),
        ]


async def test_voices_cut_segments_and_embed_each_piece(offline):
    async with serve(None, offline=offline, load_speaker_embedder=HalvingEmbedder) as server:
        reply = await create(server, response_format="diarized_json", extra_body={"voices": True})

    ours = Transcription.model_validate(reply.to_dict())
    assert (ours.voice_encoder, ours.voice_calibration) == ("halves", HalvingEmbedder.calibration)
    assert [(s.speaker, s.start, s.end, s.embedding) for s in ours.segments[2:4]] == [
        ("B1", 3, 3.25, None),
        ("B1", 3.25, 3.5, (1.0, 0.0)),
    ]
    assert ours.text.endswith("[not transcribed] 好。 Bye.")


async def test_a_voice_encoder_that_cannot_load_is_named(offline):
    def load():
        raise ModelError("no weights")

    async with serve(None, offline=offline, load_speaker_embedder=load) as server:
        error = await rejection(server, extra_body={"voices": True})

    assert error.param == "voices" and "no weights" in error.message


@pytest.mark.parametrize(
    ("options", "code", "param"),
    [
        ({"file": b""}, "bad_audio", "file"),
        ({"file": to_wav(np.ones(1, np.int16), 48_000)}, "bad_audio", "file"),
        ({"file": b"#EXTM3U\n#EXTINF:1,\nother.wav\n"}, "bad_audio", "file"),
        ({"response_format": "docx"}, "bad_value", "response_format"),
        ({"timestamp_granularities": ["letter"]}, "bad_value", "timestamp_granularities"),
        ({"prompt": "x" * (MAX_PROMPT_CHARS + 1)}, "bad_value", "prompt"),
        ({"extra_body": {"voices": True}}, "unsupported", "voices"),
    ],
)
async def test_a_bad_request_names_its_field_and_costs_no_inference(
    server, offline, options, code, param
):
    error = await rejection(server, **options)

    assert isinstance(error, openai.BadRequestError)
    assert (error.code, error.param, offline.calls) == (code, param, [])


@pytest.mark.parametrize(
    ("content_type", "body", "code"),
    [
        ("application/json", b"{}", "missing_file"),
        ("multipart/form-data", b"", "bad_form"),
        ("multipart/form-data; boundary=x", b"--x\r\nnonsense\r\n\r\n", "bad_form"),
    ],
)
async def test_a_body_that_is_no_form_is_a_bad_request(server, content_type, body, code):
    url, headers = http(server, TRANSCRIPTIONS_PATH), {"Content-Type": content_type}
    async with aiohttp.request("POST", url, data=body, headers=headers) as response:
        reply = ErrorReply.model_validate_json(await response.read())

    assert (response.status, reply.error.code) == (400, code)


async def test_an_upload_over_the_limit_is_refused_before_its_body(server):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.url.rpartition(":")[2])
    writer.write(
        f"POST {TRANSCRIPTIONS_PATH} HTTP/1.1\r\nHost: here\r\n"
        f"Content-Length: {MAX_UPLOAD_BYTES + 1}\r\n\r\n".encode()
    )

    assert b" 413 " in await reader.readline()
    writer.close()


async def test_an_upload_of_unstated_length_stops_at_the_limit(server, monkeypatch):
    monkeypatch.setattr(upload, "MAX_UPLOAD_BYTES", 1000)
    form = aiohttp.FormData()
    form.add_field("file", wav(), filename="a.wav")
    url = http(server, TRANSCRIPTIONS_PATH)

    async with aiohttp.request("POST", url, data=form, chunked=True) as response:
        assert (await response.json())["error"]["code"] == "file_too_large"


async def test_audio_over_the_limit_is_refused(server, offline, monkeypatch):
    monkeypatch.setattr(upload, "MAX_DURATION_S", 4)
    await create(server, wav(4))

    error = await rejection(server, wav(5))

    assert (error.status_code, error.code, len(offline.calls)) == (413, "audio_too_long", 1)


async def test_jobs_take_turns_in_a_bounded_queue(server, offline, monkeypatch):
    monkeypatch.setattr(endpoint, "MAX_JOBS", 2)
    offline.gate.clear()
    jobs = [asyncio.create_task(create(server)) for _ in range(3)]

    (refused,), admitted = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
    await until(lambda: offline.calls)

    assert isinstance(refused.exception(), openai.RateLimitError)
    assert refused.exception().response.headers["Retry-After"]
    assert len(offline.calls) == 1
    offline.gate.set()
    assert [(await job).text for job in admitted] == [TEXT, TEXT]


async def test_a_client_that_goes_away_cancels_its_job(server, offline):
    offline.gate.clear()
    job = asyncio.create_task(create(server))
    await until(lambda: offline.calls)

    job.cancel()
    await until(lambda: offline.cancelled)

    offline.gate.set()
    assert (await create(server)).text == TEXT


async def test_a_failure_is_a_server_error_and_the_next_job_runs(server, offline):
    script, offline.script = offline.script, lambda *_: 1 / 0
    assert isinstance(await rejection(server), openai.InternalServerError)

    offline.script = script
    assert (await create(server)).text == TEXT


async def test_draining_finishes_the_present_job_and_refuses_the_next(server, offline):
    offline.gate.clear()
    job = asyncio.create_task(create(server))
    await until(lambda: offline.calls)
    draining = asyncio.create_task(server.drain(60))

    assert (await rejection(server)).status_code == 503
    assert not draining.done()
    offline.gate.set()
    assert (await job).text == TEXT
    await draining


async def test_closing_tells_a_waiting_client_to_try_again(offline):
    offline.gate.clear()
    async with serve(None, offline=offline) as server:
        job = asyncio.create_task(rejection(server))
        await until(lambda: offline.calls)

    assert ((await job).status_code, offline.cancelled) == (503, 1)


async def test_the_key_is_the_servers(offline):
    async with serve(None, offline=offline, api_key="secret") as server:
        assert isinstance(await rejection(server, key="wrong"), openai.AuthenticationError)
        assert (await create(server, key="secret")).text == TEXT


async def test_models_lists_both_kinds(offline):
    live = ToneEngine()
    async with serve(live, offline=offline) as server, client(server) as openai_client:
        names = [model.id async for model in openai_client.models.list()]

    assert names == [live.info.name, "scripted-offline"]


async def test_models_does_not_pass_the_live_model_off_as_an_offline_one():
    async with (
        serve(ToneEngine()) as server,
        aiohttp.request("GET", http(server, MODELS_PATH)) as response,
    ):
        models = ModelList.model_validate_json(await response.read())

    assert ([model.kind for model in models.data], models.offline) == (["streaming"], None)


async def test_a_server_with_only_an_offline_model_refuses_streams(server):
    async with aiohttp.ClientSession() as session:
        socket = await session.ws_connect(server.url + STREAM_PATH)
        await socket.send_str(Open().model_dump_json())
        reply = await socket.receive_json()

    assert (reply["code"], reply["retry"]) == ("unsupported", False)
