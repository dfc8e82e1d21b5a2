"""The transcription endpoint on a live model, through OpenAI's client and LiveKit's plugin."""

import asyncio
import contextlib
import json
import random
import re

import jiwer
import numpy as np
import openai
import pytest
from livekit.plugins import openai as livekit_openai
from whisper_normalizer.english import EnglishTextNormalizer

from livekit_vibeasr.core.audio import SAMPLE_RATE, to_pcm, to_seconds
from livekit_vibeasr.core.offline import Transcription
from livekit_vibeasr.core.protocol import Audio, Commit, Open, Segment
from livekit_vibeasr.engines.base import Capacity, Decoded, OfflineResult, Vitals
from livekit_vibeasr.engines.vibevoice.labels import without_tags
from livekit_vibeasr.media import read_audio
from livekit_vibeasr.server import watchdog
from livekit_vibeasr.server.transcriptions import live_model
from tests.server.client import connected, scrape
from tests.server.test_transcriptions import (
    HalvingEmbedder,
    client,
    create,
    http,
    rejection,
    to_wav,
)
from tests.support.files import damage, write_tracks
from tests.support.offline import ScriptedOffline, said
from tests.support.parakeet import parakeet
from tests.support.serving import serve, until
from tests.support.tones import WORDS, ToneEngine, frames, read, say, script, silence
from tests.support.vibevoice import load_miniature, read_clip

HELLO = to_wav(script(0.5, "hello there", 1.5, "good morning", 0.5))
TIMED = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}


def talk(num_sentences, seed=0):
    """Sentences of 2.4 s. None has the word "stop"."""
    choose = random.Random(seed).choices
    words = [word for word in WORDS if word != "stop"]
    return [" ".join(choose(words, k=10)) for _ in range(num_sentences)]


def spoken(sentences):
    return script(*(part for sentence in sentences for part in (sentence, 0.3)))


class FailsOnStop(ToneEngine):
    async def decode(self, audio, priority):
        if any(word.text == "stop" for word in read(audio)):
            raise MemoryError
        return await super().decode(audio, priority)


@pytest.fixture
def engine():
    return ToneEngine()


@pytest.fixture
async def server(engine):
    async with serve(engine) as server:
        yield server


async def recognize(server, pcm, **options):
    async with client(server) as openai_client:
        stt = livekit_openai.STT(client=openai_client, **options)
        return (await stt.recognize(list(frames(pcm)))).alternatives[0]


async def test_verbose_json_has_segments_and_words_at_their_times(server):
    reply = await create(server, HELLO, **TIMED)

    openai.types.audio.TranscriptionVerbose.model_validate(reply.to_dict())
    assert (reply.text, reply.duration, reply.model) == ("hello there good morning", 3.38, "tones")
    assert [(s.text, s.start, s.end) for s in reply.segments] == [
        ("hello there", 0.5, 0.94),
        ("good morning", 2.44, 2.88),
    ]
    assert [(w.word, w.start, w.end) for w in reply.words[1:3]] == [
        ("there", 0.74, 0.94),
        ("good", 2.44, 2.64),
    ]


async def test_silence_is_an_empty_transcript(server):
    reply = await create(server, to_wav(silence(30)), **TIMED)
    assert (reply.text, reply.segments, reply.words, reply.unfinished) == ("", [], [], [])


@pytest.mark.parametrize(
    ("options", "language"),
    [
        ({}, "en"),
        ({"model": "whisper-1", "language": "de-DE"}, "de"),
        ({"model": "whisper-1", "detect_language": True}, None),
        ({"model": "gpt-transcribe", "language": "de", "keywords": ["Nova"]}, "de"),
        ({"model": "gpt-transcribe", "language": ["de", "en"]}, None),
    ],
)
async def test_livekits_openai_plugin_transcribes(server, engine, options, language):
    heard = await recognize(server, say("good morning"), **options)

    assert (heard.text, heard.language) == ("good morning", language or "")
    (stream,) = engine.streams
    assert (stream.options.language, list(stream.keyterms)) == (
        language,
        options.get("keywords", []),
    )


async def test_a_model_without_word_times_gives_its_segments_and_no_words():
    async with serve(ToneEngine(word_times=False)) as server:
        reply = await create(server, HELLO, **TIMED)

    assert (" ".join(each.text for each in reply.segments), reply.words) == (reply.text, [])
    assert reply.text.startswith("hello")


async def test_the_prompt_becomes_keyterms(server, engine):
    await create(server, HELLO, prompt="Siobhán, 北京，\n" + "word " * 30, keywords=["Nova"])

    long = (" ".join(["word"] * 20), " ".join(["word"] * 10))
    assert engine.streams[0].keyterms == ("Siobhán", "北京", *long, "Nova")


@pytest.mark.parametrize(
    ("options", "code", "param"),
    [
        ({"language": "fr"}, "unsupported", "language"),
        ({"prompt": "term, " * 101}, "bad_value", "prompt"),
    ],
)
async def test_what_the_model_cannot_do_is_refused_before_any_inference(options, code, param):
    async with serve(engine := ToneEngine(word_times=False)) as server:
        error = await rejection(server, HELLO, **options)

    assert (error.status_code, error.code, error.param, engine.calls) == (400, code, param, [])


async def test_a_request_can_name_the_live_model_beside_an_offline_one(engine):
    offline = ScriptedOffline(lambda *_: OfflineResult((said(0, 1, 0, "offline"),)))
    async with serve(engine, offline=offline) as server, client(server) as openai_client:
        transcribe = openai_client.audio.transcriptions.create
        texts = [(await transcribe(model=name, file=HELLO)).text for name in ("whisper-1", "tones")]

    assert texts == ["offline", "hello there good morning"]


async def test_voices_are_embedded_on_the_live_model_too(engine):
    async with serve(engine, load_speaker_embedder=HalvingEmbedder) as server:
        options = {"response_format": "diarized_json", "extra_body": {"voices": True}}
        reply = Transcription.model_validate((await create(server, HELLO, **options)).to_dict())

    assert [(s.speaker, s.embedding) for s in reply.segments[:2]] == [
        ("unknown", None),
        ("unknown", (1.0, 0.0)),
    ]


@pytest.mark.parametrize("abilities", [{}, {"labels": True, "window_s": 3.47}])
async def test_a_long_recording_loses_no_word_at_its_cuts(abilities):
    pcm = spoken(sentences := talk(40))
    async with serve(engine := ToneEngine(**abilities)) as server:
        reply = await create(server, to_wav(pcm), **TIMED)

    assert reply.text == " ".join(sentences)
    assert [word.start for word in reply.words[::10]] == pytest.approx(
        [index * 2.66 for index in range(40)], abs=0.03
    )
    assert sum(size for _, size in engine.calls) == len(pcm)
    assert max(size for _, size in engine.calls) <= live_model.LONG_PIECE_SAMPLES
    assert max(s.end - s.start for s in reply.segments) <= 15


async def test_pieces_are_short_only_while_a_live_stream_could_wait_for_them(server, engine):
    file = to_wav(spoken(sentences := talk(20)))

    async def longest_piece():
        engine.calls.clear()
        assert (await create(server, file)).text == " ".join(sentences)
        return max(size for _, size in engine.calls)

    assert await longest_piece() > live_model.SHORT_PIECE_SAMPLES
    async with connected(server):
        assert await longest_piece() <= live_model.SHORT_PIECE_SAMPLES


async def test_text_that_windows_cut_is_joined_and_new_contexts_get_new_letters(monkeypatch):
    chunks = [
        [(" Kuber", 0, 0)],
        [("netes works.", 0, 0), (" Good.", 0, 0), (" 好", 1, 0)],
        [("的。", 1, 0), ("再见", 1, 0)],
        [(" Yes.", 0, 1)],
    ]

    async def decode(audio, priority):
        parts = chunks.pop(0) if chunks else []
        segments = (
            Segment(text=text, start=0, end=len(audio), label=label, context=context)
            for text, label, context in parts
        )
        return Decoded(tuple(segments), len(audio))

    engine = ToneEngine(window_s=3, labels=True, word_times=False)
    monkeypatch.setattr(engine, "decode", decode)
    async with serve(engine) as server:
        reply = await create(server, to_wav(silence(20)), response_format="diarized_json")

    assert [(s.speaker, s.text) for s in reply.segments] == [
        ("A", "Kubernetes works."),
        ("A", "Good."),
        ("B", "好的。"),
        ("B", "再见"),
        ("C", "Yes."),
    ]


async def test_one_failure_costs_no_words(server, engine):
    engine.failures.append(MemoryError())
    assert (await create(server, HELLO)).text == "hello there good morning"


@pytest.mark.parametrize("abilities", [{}, {"labels": True, "window_s": 3.47}])
@pytest.mark.parametrize("at", [0, 10, 20])
async def test_each_word_is_text_or_in_an_unfinished_stretch(abilities, at):
    sentences = talk(20)
    sentences.insert(at, "stop")
    pcm = spoken(sentences)
    async with serve(FailsOnStop(**abilities)) as server:
        reply = await create(server, to_wav(pcm), **TIMED)

    (gap,) = reply.unfinished
    assert gap["end"] - gap["start"] <= to_seconds(live_model.SHORT_PIECE_SAMPLES)
    assert [word.word for word in reply.words] == [
        word.text
        for word in read(pcm / 32768)
        if not gap["start"] <= to_seconds(word.start + word.end) / 2 < gap["end"]
    ]
    assert reply.text.count("[not transcribed]") == 1


async def test_a_recording_that_fails_throughout_is_an_error():
    async with serve(FailsOnStop()) as server:
        error = await rejection(server, to_wav(say("please stop")))

    assert (error.status_code, error.code) == (500, "engine_failed")


async def test_a_job_is_sent_elsewhere_when_the_engine_dies_under_it(engine, monkeypatch):
    monkeypatch.setattr(watchdog, "TICK_S", 0.05)
    engine.running.clear()
    async with serve(engine) as server:
        job = asyncio.create_task(rejection(server, HELLO))
        await until(lambda: engine.calls)
        engine.vitals = Vitals(failure="its process has ended")

        assert ((await job).status_code, (await rejection(server, HELLO)).status_code) == (503, 503)


async def test_a_job_counts_as_a_stream_and_a_drain_waits_for_it(engine):
    engine.running.clear()
    async with serve(engine, max_streams=1) as server:
        job = asyncio.create_task(create(server, HELLO))
        await until(lambda: engine.calls)
        metrics = await scrape(server.url)
        assert [metrics[name] for name in ("load", "offline_jobs", "streams_talking")] == [1, 1, 0]
        assert (await rejection(server, HELLO)).status_code == 429

        draining = asyncio.create_task(server.drain(60))
        assert (await rejection(server, HELLO)).status_code == 503
        assert not draining.done()
        engine.running.set()
        assert (await job).text == "hello there good morning"
        await draining


async def test_a_client_that_goes_away_frees_its_stream(server, engine):
    engine.running.clear()
    job = asyncio.create_task(create(server, HELLO))
    await until(lambda: engine.calls)

    job.cancel()

    await until(lambda: engine.streams[0].closed)


class HoldsLongAudio(ToneEngine):
    """Has one slot. Audio of over 5 s waits until `released` is set."""

    capacity = Capacity(requests=1)

    def __init__(self):
        super().__init__()
        self.released, self.num_held = asyncio.Semaphore(0), 0

    async def decode(self, audio, priority):
        if len(audio) > 5 * SAMPLE_RATE:
            self.num_held += 1
            await self.released.acquire()
        return await super().decode(audio, priority)


async def test_live_speech_and_short_uploads_do_not_wait_for_a_long_recording():
    async with serve(engine := HoldsLongAudio()) as server:
        long = asyncio.create_task(create(server, to_wav(spoken(talk(30)))))
        await until(lambda: engine.num_held)
        short = asyncio.create_task(create(server, HELLO))
        async with connected(server, Open(interims=False)) as live:
            await live.send(Audio(0, 0, say("yes")), Commit(utterance=0))
            await until(lambda: len(engine.streams) == 3)
            engine.released.release()

            assert (await live.receive()).segments[0].text == "yes "
        assert (await short).text == "hello there good morning"
        assert not long.done()
        long.cancel()


@pytest.mark.parametrize("max_piece_s", [60, 2], ids=["one utterance", "continuous"])
async def test_vibevoice_writes_what_its_reference_loop_does(golden, monkeypatch, max_piece_s):
    monkeypatch.setattr(live_model, "SHORT_PIECE_SAMPLES", max_piece_s * SAMPLE_RATE)
    audio = read_clip("meeting.wav")
    async with contextlib.aclosing(load_miniature()) as engine, serve(engine) as server:
        raw = "".join([chunk async for chunk in engine.decode(audio)])
        reply = await create(server, to_wav(to_pcm(audio)), response_format="diarized_json")

    assert reply.text == without_tags(re.sub(r"Speaker \d+:", " ", raw))
    assert {segment.speaker for segment in reply.segments} == {"A", "B"}


async def test_both_clients_transcribe_real_speech_on_parakeet(data):
    folder, normalise = data / "speech/read-english", EnglishTextNormalizer()
    rows = json.loads((folder / "reference.json").read_bytes())
    rows = [row for row in rows if 4 <= row["end_time"] <= 7][:5]
    clips = [np.concatenate(list(read_audio(folder / f"{r['session_id']}.flac"))) for r in rows]

    def error_rate(rows, heard):
        return jiwer.wer(normalise(" ".join(row["words"] for row in rows)), normalise(heard))

    async with serve(await asyncio.to_thread(parakeet)) as server:
        reply = await create(server, to_wav(np.concatenate(clips)), language="en", **TIMED)
        for options in ({}, {"model": "whisper-1"}):
            stt = livekit_openai.STT(base_url=http(server, "/v1"), api_key="none", **options)
            event = await stt.recognize(list(frames(clips[0])))
            assert error_rate(rows[:1], event.alternatives[0].text) <= 0.2

    assert error_rate(rows, reply.text) <= 0.1
    assert " ".join(word.word for word in reply.words) == reply.text
    starts = [word.start for word in reply.words]
    assert starts == sorted(starts) and reply.duration - 2 < reply.words[-1].end <= reply.duration
    assert len(reply.segments) >= 3


async def test_a_damaged_call_has_a_speaker_a_channel_and_an_unfinished_stretch(
    tmp_path, monkeypatch
):
    channels = [script(0.3, "hello", 4.0, "thanks bye", 0.3), script(2.0, "one two " * 3)]
    file = damage(write_tracks(tmp_path / "a.m4a", [channels], "aac"), at_s=2.5).read_bytes()

    async with serve(ToneEngine()) as server:
        reply = await create(server, file, response_format="diarized_json")
        monkeypatch.setattr("livekit_vibeasr.server.transcriptions.upload.MAX_DURATION_S", 8)
        mixed = await create(server, file, response_format="diarized_json")

    assert [segment.speaker for segment in reply.segments] == ["A", "B", "A"]
    assert reply.segments[-1].text == mixed.segments[-1].text == "thanks bye"
    [gap] = reply.to_dict()["unfinished"]
    assert 2.4 < gap["start"] < gap["end"] < 3
    assert {segment.speaker for segment in mixed.segments} == {"unknown"}
