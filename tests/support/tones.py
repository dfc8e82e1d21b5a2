"""Made-up speech in which each word is a tone, with a VAD and an engine that understand it.

The engine reads the audio, so a test sees lost, repeated or misplaced samples as wrong words.
"""

import asyncio
import itertools

import numpy as np
from livekit import rtc
from livekit.agents import vad

from livekit_vibeasr.core.audio import SAMPLE_RATE, to_pcm, to_samples, to_seconds
from livekit_vibeasr.core.protocol import ModelInfo, Segment, Word
from livekit_vibeasr.engines.base import Capacity, Counters, Decoded, Vitals

WORDS = (
    "one two three four five six seven eight nine ten hello there good morning yes no please "
    "stop what time is it thanks bye"
).split()
WORD_S, SPACE_S = 0.2, 0.04
_STEP = to_samples(0.02)
_LOWEST_HZ, _APART_HZ = 300, 100


def say(text, level=0.3):
    time_s = np.arange(to_samples(WORD_S)) / SAMPLE_RATE
    tones = [
        to_pcm(level * np.sin(2 * np.pi * (_LOWEST_HZ + _APART_HZ * WORDS.index(word)) * time_s))
        for word in text.split()
    ]
    return np.concatenate([part for tone in tones for part in (tone, silence(SPACE_S))][:-1])


def silence(seconds):
    return np.zeros(to_samples(seconds), np.int16)


def script(*parts):
    """Join text, which is said, and numbers, which are seconds of silence."""
    return np.concatenate([say(p) if isinstance(p, str) else silence(p) for p in parts])


def frames(pcm, seconds=0.02, rate=SAMPLE_RATE, channels=1):
    size = round(seconds * rate) * channels
    for start in range(0, len(pcm), size):
        piece = pcm[start : start + size]
        yield rtc.AudioFrame(piece.tobytes(), rate, channels, len(piece) // channels)


def read(audio):
    """Return the words in a waveform."""
    steps = audio[: len(audio) // _STEP * _STEP].reshape(-1, _STEP)
    peaks_hz = np.abs(np.fft.rfft(steps)).argmax(axis=1) * SAMPLE_RATE / _STEP
    indices = np.where(steps.std(axis=1) > 0.01, np.rint((peaks_hz - _LOWEST_HZ) / _APART_HZ), -1)
    words, at = [], 0
    for index, run in itertools.groupby(indices.astype(int).tolist()):
        length = len(list(run)) * _STEP
        if 0 <= index < len(WORDS) and length >= to_samples(WORD_S) // 2:
            words.append(Word(text=WORDS[index], start=at, end=at + length))
        at += length
    return words


class ToneEngine:
    """Set `delay_s`, clear `running` to hang it, or add exceptions to `failures`."""

    interim_rest = 0.0
    capacity = Capacity(requests=64)
    vitals = Vitals()

    def __init__(self, delay_s=0.0, window_s=40.0, **info):
        info = {"labels": False, "word_times": True, "keyterms": True} | info
        self.info = ModelInfo(name="tones", languages=("de", "en"), **info)
        self.counters = Counters()
        self.delay_s = delay_s
        self.window_samples = to_samples(window_s)
        self.running = asyncio.Event()
        self.running.set()
        self.failures = []
        self.streams = []
        self.calls = []

    def open(self, options):
        self.streams.append(ToneRecognizer(self, options))
        return self.streams[-1]

    async def decode(self, audio, priority):
        self.calls.append((priority, len(audio)))
        await self.running.wait()
        if self.delay_s:
            await asyncio.sleep(self.delay_s)
        if self.failures:
            raise self.failures.pop(0)
        words = tuple(read(audio))
        text = "".join(f"{word.text} " for word in words)
        segments = words and (
            Segment(text=text, start=words[0].start, end=words[-1].end, words=words),
        )
        return Decoded(segments, len(audio))

    async def aclose(self):
        pass


class ToneRecognizer:
    def __init__(self, engine, options):
        self.engine = engine
        self.options = options
        self.keyterms = options.keyterms
        self.window_samples = engine.window_samples
        self.finished = 0
        self.closed = False

    def set_keyterms(self, keyterms):
        self.keyterms = tuple(keyterms)

    async def commit_window(self, window):
        last_silence = np.flatnonzero(np.convolve(window != 0, np.ones(8), "same") == 0)[-1]
        return await self.engine.decode(window[:last_silence], 0)

    async def decode_tail(self, tail, priority):
        return await self.engine.decode(tail, priority)

    def finish(self):
        self.finished += 1

    def close(self):
        self.closed = True


class LoudnessVAD(vad.VAD):
    """Takes anything loud for speech, in windows of 20 ms."""

    def __init__(self, min_silence_s=0.25):
        super().__init__(capabilities=vad.VADCapabilities(update_interval=0.02))
        self.min_silence_duration = min_silence_s

    def stream(self):
        return _LoudnessStream(self)


class _LoudnessStream(vad.VADStream):
    async def _main_task(self):
        self._reset()
        async for frame in self._input_ch:
            if not isinstance(frame, rtc.AudioFrame):
                self._reset()
                continue
            self._audio = np.concatenate([self._audio, np.frombuffer(frame.data, np.int16)])
            while len(self._audio) >= _STEP:
                self._judge(np.abs(self._audio[:_STEP]).max() > 500)
                self._audio = self._audio[_STEP:]

    def _reset(self):
        self._audio = np.zeros(0, np.int16)
        self._at = self._speech = self._quiet = self._began = 0
        self._speaking = False

    def _judge(self, loud):
        self._at += _STEP
        self._speech, self._quiet = (self._speech + _STEP, 0) if loud else (0, self._quiet + _STEP)
        self._send(vad.VADEventType.INFERENCE_DONE)
        if not self._speaking and self._speech >= 3 * _STEP:
            self._speaking, self._began = True, self._at - self._speech
            self._send(vad.VADEventType.START_OF_SPEECH)
        elif self._speaking and to_seconds(self._quiet) >= self._vad.min_silence_duration:
            self._speaking = False
            self._send(vad.VADEventType.END_OF_SPEECH)

    def _send(self, kind):
        self._event_ch.send_nowait(
            vad.VADEvent(
                type=kind,
                samples_index=self._at,
                timestamp=to_seconds(self._at),
                speech_duration=to_seconds(self._at - self._began) if self._speaking else 0.0,
                silence_duration=to_seconds(self._quiet),
                speaking=self._speaking,
                raw_accumulated_speech=to_seconds(self._speech),
                raw_accumulated_silence=to_seconds(self._quiet),
            )
        )
