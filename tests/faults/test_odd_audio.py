"""Real speech in poor shape, through the default VAD and the real Parakeet.

Each error rate is bounded by that of the same words in good shape. `-rP` shows the figures.
"""

import asyncio
import contextlib
import functools
import json
from collections import Counter

import jiwer
import numpy as np
import pytest
import soxr
from livekit.agents import APIConnectOptions
from whisper_normalizer.english import EnglishTextNormalizer

from benchmarks.compose import NOISE_DBFS, SPEECH_DBFS, amplitude, read_audio
from livekit_vibeasr import STT
from livekit_vibeasr.core.audio import SAMPLE_RATE, to_pcm, to_samples, to_seconds
from tests.support.parakeet import parakeet
from tests.support.serving import serve
from tests.support.streams import Recorded
from tests.support.tones import frames

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

MARGIN = 0.04
PATIENT = APIConnectOptions(timeout=300, liveness_timeout=60)
normalise = EnglishTextNormalizer()


@contextlib.asynccontextmanager
async def plugin():
    async with serve(await asyncio.to_thread(parakeet)) as server:
        yield STT(url=server.url, interim_results=False)


async def stream(audio, **layout):
    """Return the finals' text, and the record of the stream."""
    async with plugin() as stt, Recorded(stt.stream(conn_options=PATIENT)) as heard:
        heard.push(to_pcm(audio), seconds=0.1, **layout)
        return [final.text for final in await heard.finish()], heard


async def one_by_one(clips):
    """Return what the model makes of each clip, with no VAD and no cuts."""
    async with plugin() as stt:
        events = [
            await stt.recognize(list(frames(to_pcm(audio))), conn_options=PATIENT)
            for _, audio in clips
        ]
    return [event.alternatives[0].text for event in events]


def error_rate(clips, texts):
    return jiwer.wer(*(normalise(" ".join(side)) for side in ([w for w, _ in clips], texts)))


def assert_near(clips, clean, texts):
    ours, theirs = error_rate(clips, texts), error_rate(clips, clean)
    count = sum(len(words.split()) for words, _ in clips)
    print(f"{count} words: {ours:.1%} wrong, against {theirs:.1%}")
    assert ours <= theirs + MARGIN


def at_level(audio, level_db):
    return audio * amplitude(level_db) / np.sqrt(np.mean(np.square(audio)))


@functools.cache
def sentences(data):
    """Return `(words, audio)`, with the readers in rotation."""
    folder, readers = data / "speech/read-english", {}
    for row in json.loads((folder / "reference.json").read_bytes()):
        if row["end_time"] < 10:
            audio = at_level(read_audio(folder / f"{row['session_id']}.flac"), SPEECH_DBFS)
            readers.setdefault(row["speaker"], []).append((row["words"], audio))
    ranked = [pair for clips in readers.values() for pair in enumerate(clips)]
    return [clip for _, clip in sorted(ranked, key=lambda pair: pair[0])]


def spaced(clips, pause_s):
    return np.concatenate([np.pad(audio, (to_samples(pause_s), 0)) for _, audio in clips])


def with_hiss(audio):
    return audio + np.random.default_rng(0).normal(0, amplitude(NOISE_DBFS), len(audio))


def telephone(audio, data):
    """300 to 3400 Hz, in 8 bits of mu-law."""
    spectrum = np.fft.rfft(narrow := soxr.resample(with_hiss(audio), SAMPLE_RATE, 8000))
    hertz = np.fft.rfftfreq(len(narrow), 1 / 8000)
    narrow = np.fft.irfft(spectrum * (hertz >= 300) * (hertz <= 3400))
    code = np.rint(127 * np.log1p(255 * np.abs(narrow)) / np.log(256)) / 127
    return np.sign(narrow) * (256**code - 1) / 255, {"rate": 8000}


def dead_channel(audio, data):
    right = soxr.resample(with_hiss(audio), SAMPLE_RATE, 48_000)
    return np.column_stack([0 * right, right]).ravel(), {"rate": 48_000, "channels": 2}


def clipping(audio, data):
    return np.clip(with_hiss(audio) * amplitude(20), -1, 1), {}


def quiet(audio, data):
    return with_hiss(audio * amplitude(-45 - SPEECH_DBFS)), {}


def music(audio, data):
    (path,) = (data / "speech/non-speech").glob("music-jazz.*")
    return audio + at_level(np.resize(read_audio(path), len(audio)), SPEECH_DBFS - 10), {}


_clean = {}


@pytest.mark.parametrize("spoil", [telephone, dead_channel, clipping, quiet, music])
async def test_spoilt_audio_costs_few_words(data, spoil):
    # The telephone is nearest to the bound, and over 14 sentences its runs differ by three words.
    count = 28 if spoil is telephone else 14
    clips = sentences(data)[:count]
    audio = spaced(clips, 1.0)
    if count not in _clean:
        _clean[count] = (await stream(with_hiss(audio)))[0]
    spoilt, layout = spoil(audio, data)
    assert_near(clips, _clean[count], (await stream(spoilt, **layout))[0])


def without_pauses(audio):
    """Keep only the 20 ms steps that are within 40 ms of a loud one."""
    step = to_samples(0.02)
    steps = audio[: len(audio) // step * step].reshape(-1, step)
    loud = steps.std(axis=1) > amplitude(SPEECH_DBFS - 14)
    return steps[np.convolve(loud, np.ones(5), "same") > 0].ravel()


async def test_a_three_minute_monologue_without_pauses_is_one_turn_in_parts(data):
    clips = []
    for words, audio in sentences(data):
        if to_seconds(sum(len(each) for _, each in clips)) < 180:
            clips.append((words, without_pauses(audio)))
    audio = with_hiss(spaced(clips, 0))
    texts, heard = await stream(audio)

    assert to_seconds(len(audio)) >= 180
    assert heard.order.count("end") == 1
    assert max(final.end_time - final.start_time for final in heard.of("final")) <= 30
    assert_near(clips, await one_by_one(clips), texts)


async def test_one_word_answers_are_found(data):
    folder, clips = data / "speech/bank-calls", []
    for row in json.loads((folder / "reference.json").read_bytes()):
        if len(row["words"].split()) == 1:
            track = read_audio(folder / f"{row['session_id']}.{row['speaker']}.flac")
            start, end = to_samples(row["start_time"] - 0.2), to_samples(row["end_time"] + 0.2)
            clips.append((row["words"], track[start:end]))
    texts, _ = await stream(with_hiss(spaced(clips, 3.0)))
    said = Counter(normalise(words) for words, _ in clips)
    ours, theirs = (
        (said & Counter(map(normalise, heard))).total()
        for heard in (texts, await one_by_one(clips))
    )
    print(f"{len(clips)} words: {len(texts)} found, and {ours} right against {theirs}")
    assert len(texts) >= 0.85 * len(clips)
    assert ours >= 0.85 * theirs
