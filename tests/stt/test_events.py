"""What a stream reports, through a real socket."""

import time

import numpy as np
import pytest
import soxr

from livekit_vibeasr import STT, WebRTCVAD
from livekit_vibeasr.client.vad import _LevelledSilero
from livekit_vibeasr.core.audio import to_pcm, to_samples
from livekit_vibeasr.engines.base import Priority
from tests.support.serving import serve, tone_stt, until
from tests.support.streams import Recorded, finals_of
from tests.support.tones import LoudnessVAD, ToneEngine, frames, say, script, silence
from tests.support.vibevoice import read_clip


@pytest.fixture
def engine():
    return ToneEngine()


@pytest.fixture
async def url(engine):
    async with serve(engine) as server:
        yield server.url


async def test_an_utterance_gives_start_interim_preflight_final_end_and_usage(url):
    stt = tone_stt(url)
    metrics = []
    stt.on("metrics_collected", metrics.append)
    async with Recorded(stt.stream()) as heard:
        heard.stream.start_time_offset = 10.0
        heard.push(script(1.0, "hello", 0.04))
        await heard.wait_for("interim", "hello")
        heard.push(script("there", 0.3))
        await heard.wait_for("preflight", "hello there")
        heard.push(silence(0.3))
        pushed_at = time.time()
        await until(lambda: metrics)

    assert list(dict.fromkeys(heard.order)) == ["start", "interim", "preflight", "final", "end"]
    (final,) = heard.of("final")
    assert (final.text, final.speaker_id, final.language) == ("hello there", "S0", "en")
    assert (final.start_time, final.end_time) == pytest.approx((11.0, 11.44), abs=0.1)
    assert [word.start_time - final.start_time for word in final.words] == pytest.approx([0, 0.24])
    end = next(event for event in heard.events if event.type.value == "end_of_speech")
    assert end.speech_end_time == pytest.approx(pushed_at - 0.6, abs=0.25)
    assert metrics[0].audio_duration == pytest.approx(0.3 + 0.44 + 0.2)
    assert (metrics[0].metadata.model_name, stt.provider) == ("tones", "vibeasr")


async def test_the_preflight_becomes_the_final_with_no_more_decoding(engine, url):
    async with Recorded(tone_stt(url, interim_results=False).stream()) as heard:
        heard.push(script("hello", 0.3))
        await heard.wait_for("preflight", "hello")
        heard.push(silence(5))
        await heard.finish()
    assert heard.texts() == ["hello", ""]
    assert [priority for priority, _ in engine.calls] == [Priority.FINAL]


async def test_speech_that_resumes_after_a_preflight_stays_one_utterance(url):
    async with Recorded(tone_stt(url).stream()) as heard:
        heard.push(script("one two", 0.3))
        await heard.wait_for("preflight", "one two")
        heard.push(script("three", 1))
        (final,) = await heard.finish()
    assert final.text == "one two three"
    assert final.words[2].start_time == pytest.approx(0.74, abs=0.1)


async def test_silence_costs_no_inference(engine, url):
    assert await finals_of(tone_stt(url), silence(30)) == []
    assert engine.calls == []


@pytest.mark.parametrize("min_silence_s", [0.1, 0.55, 3.0])
async def test_the_endpoint_is_ours_whatever_the_vad_waits_for(url, min_silence_s):
    stt = tone_stt(url, vad=LoudnessVAD(min_silence_s))
    finals = await finals_of(stt, script("one", 0.4, "two", 0.7, "three"))
    assert [final.text for final in finals] == ["one two", "three"]


async def test_a_flush_ends_the_utterance_at_once_and_the_stream_goes_on(url):
    async with Recorded(tone_stt(url).stream()) as heard:
        heard.push(say("one two"))
        heard.stream.flush()
        await heard.wait_for("final", "one two")
        heard.push(say("three"))
        finals = await heard.finish()
    assert heard.texts() == ["one two", "three"]
    assert finals[1].start_time == pytest.approx(0.44, abs=0.1)


async def test_every_flush_gets_a_final_and_an_empty_one_never_overtakes_text(engine, url):
    engine.running.clear()
    async with Recorded(tone_stt(url).stream()) as heard:
        heard.stream.flush()
        await until(heard.texts)
        heard.push(say("hello"))
        heard.stream.flush()
        heard.stream.flush()
        await until(lambda: engine.calls)
        engine.running.set()
        await until(lambda: len(heard.texts()) == 3)
    assert heard.texts() == ["", "hello", ""]


async def test_the_finals_before_a_flush_go_out_together(engine, url):
    engine.delay_s = 0.1
    async with Recorded(tone_stt(url).stream()) as heard:
        heard.push(script("one", 2, "two"))
        heard.stream.flush()
        await until(heard.texts)
        assert engine.streams[0].finished == 2
        await until(lambda: "end" in heard.order)
        assert heard.texts() == ["one", "two"]
        assert [kind for kind in heard.order if kind != "interim"] == [
            "start",
            "final",
            "final",
            "end",
        ]


async def test_a_flush_in_a_file_is_a_boundary_however_soon_speech_resumes(engine, url):
    engine.delay_s = 0.05
    async with Recorded(tone_stt(url).stream()) as heard:
        for part in ("one two", "three", "four"):
            heard.push(script(part, 0.3))
            heard.stream.flush()
        await heard.finish()
    assert heard.texts() == ["one two", "three", "four", ""]


async def test_an_interim_that_comes_to_nothing_is_retracted(engine, url, monkeypatch):
    async with Recorded(tone_stt(url).stream()) as heard:
        heard.push(say("one two"))
        await heard.wait_for("interim", "one two")
        monkeypatch.setattr("tests.support.tones.read", lambda audio: [])
        assert await heard.finish() == []
    assert heard.order[-3:] == ["interim", "final", "end"]
    assert heard.texts("interim")[-1] == ""


@pytest.mark.parametrize(("pause_s", "longest_s"), [(0.3, 23), (0.0, 30)])
async def test_a_monologue_is_finalised_in_parts_within_one_turn(url, pause_s, longest_s):
    sentence = "one two three four five six seven eight nine ten"
    pcm = script(*[sentence, pause_s or 0.14] * 26)
    async with Recorded(tone_stt(url).stream()) as heard:
        heard.push(pcm)
        finals = await heard.finish()
    assert " ".join(final.text for final in finals) == " ".join([sentence] * 26)
    assert all(19 < final.end_time - final.start_time < longest_s for final in finals[:-1])
    assert (heard.order.count("start"), heard.order.count("end")) == (1, 1)


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (16000, 1), (44100, 2), (48000, 6)])
async def test_any_rate_and_channel_count_gives_the_same_words_and_times(url, rate, channels):
    pcm = np.repeat(soxr.resample(script(1.0, "good morning"), 24000, rate), channels)
    (final,) = await finals_of(tone_stt(url), pcm, rate=rate, channels=channels)
    assert final.text == "good morning"
    assert final.end_time - final.start_time == pytest.approx(0.44, abs=0.03)
    assert final.start_time == pytest.approx(1.0, abs=0.1)


async def test_recognize_returns_one_final_for_the_whole_buffer():
    async with serve(ToneEngine(window_s=1.0)) as server:
        stt = STT(url=server.url)
        event = await stt.recognize(list(frames(script("one two", 2.5, "three"))), language="de")
        nothing = await stt.recognize([])
    (data,) = event.alternatives
    assert (event.type.value, data.text, data.language) == (
        "final_transcript",
        "one two three",
        "de",
    )
    assert nothing.alternatives[0].text == ""


async def test_without_a_vad_chunks_are_interims_until_one_has_no_words():
    async with (
        serve(ToneEngine(window_s=1.0)) as server,
        Recorded(STT(url=server.url, vad=None).stream()) as heard,
    ):
        heard.push(script("one two three four five six", 2.5, "seven"))
        await heard.finish()
    assert heard.texts() == ["one two three four five six", "seven"]
    assert "one two three four" in heard.texts("interim")
    assert [kind for kind in heard.order if kind != "interim"] == ["start", "final", "end"] * 2


async def test_keyterms_merge_with_the_sessions_and_change_mid_stream(engine, url):
    stt = tone_stt(url, keyterms=["Kubernetes", " kubernetes ", ""])
    async with Recorded(stt.stream()):
        await until(lambda: engine.streams)
        assert engine.streams[0].keyterms == ("Kubernetes",)
        stt._update_session_keyterms(["Ana", "x" * 500])
        await until(lambda: engine.streams[0].keyterms == ("Kubernetes", "Ana"))
        stt.update_options(keyterms=["etcd"])
        await until(lambda: engine.streams[0].keyterms == ("etcd", "Ana"))


async def test_a_new_language_waits_for_the_utterance_in_progress(engine, url):
    stt = tone_stt(url)
    async with Recorded(stt.stream()) as heard:
        heard.push(say("one two"))
        await heard.wait_for("interim", "one two")
        stt.update_options(language="de")
        heard.push(script(2, "three"))
        finals = await heard.finish()
    assert [final.text for final in finals] == ["one two", "three"]
    assert finals[1].language == "de"
    assert [(s.options.language, s.finished) for s in engine.streams] == [(None, 1), ("de", 1)]


async def test_keyterms_that_the_model_cannot_use_are_reported(caplog):
    engine = ToneEngine(keyterms=False)
    engine.info = engine.info.model_copy(update={"name": "deaf-to-keyterms"})
    async with serve(engine) as server:
        await finals_of(tone_stt(server.url, keyterms=["secret term"]), say("one"))
    assert "deaf-to-keyterms takes no keyterms" in caplog.text
    assert "secret" not in caplog.text


async def test_the_webrtc_vad_finds_the_same_utterances(url):
    stt = tone_stt(url, vad=WebRTCVAD())
    finals = await finals_of(stt, script(1, "one two three", 1.5, "four five", 1))
    assert [final.text for final in finals] == ["one two three", "four five"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": "gpu:8765"}, "ws://host"),
        ({"url": "ws://me:secret@gpu"}, "api_key="),
        ({"keyterms": "Kubernetes"}, "a list"),
        ({"keyterms": [str(n) for n in range(101)]}, "at most 100"),
        ({"keyterms": ["caf\udce9"]}, "valid Unicode"),
        ({"language": "x" * 40}, "at most 35"),
        ({"endpoint_s": 0}, "between"),
        ({"speaker_format": "{name}: {text}"}, "{speaker}"),
        ({"speaker_format": "{speaker}"}, "{text}"),
    ],
)
def test_bad_options_are_refused_with_the_remedy(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        STT(**options)


async def test_long_quiet_skips_the_default_vad_and_keeps_the_words_after_it(
    engine, url, monkeypatch
):
    judged = []
    judge = _LevelledSilero.__call__
    monkeypatch.setattr(_LevelledSilero, "__call__", lambda *call: judged.append(1) or judge(*call))
    sentence = to_pcm(read_clip("pause.wav")[to_samples(0.2) : to_samples(2.3)])
    pcm = np.concatenate([silence(60), sentence, silence(60), sentence])
    async with Recorded(STT(url=url, interim_results=False).stream()) as heard:
        heard.push(pcm)
        await heard.finish()
    usage = [event.recognition_usage for event in heard.events if event.recognition_usage]
    assert [each.audio_duration > 2.3 for each in usage] == [True, True]
    assert len(judged) * 0.032 < 10
