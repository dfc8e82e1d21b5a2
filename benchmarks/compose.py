"""Seeded rooms composed from single utterances: a track per speaker, with or without echo."""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import av
import numpy as np

from livekit_vibeasr import media
from livekit_vibeasr.core.audio import SAMPLE_RATE, Pcm, Waveform, to_pcm, to_samples, to_waveform
from livekit_vibeasr.core.echo import BLOCK_SAMPLES, EchoRemover

SPEECH_DBFS = -26.0
NOISE_DBFS = -75.0


@dataclass(frozen=True)
class Clip:
    speaker: str
    words: str
    audio: Waveform


@dataclass(frozen=True)
class Turn:
    clip: Clip
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.clip.audio)


@dataclass(frozen=True)
class Echo:
    """Each ordered pair of tracks draws its own lag and its own room response."""

    level_db: float = -15.0
    lag_s: tuple[float, float] = (0.02, 0.25)
    rt60_s: float = 0.4
    direct_to_reverberant_db: float = 0.0
    skew_s: float = 0.0
    """The network delays each whole track by up to this, so an echo can precede its source."""


@dataclass(frozen=True)
class Room:
    seed: int
    turns: tuple[Turn, ...]

    @property
    def speakers(self) -> list[str]:
        return list(dict.fromkeys(turn.clip.speaker for turn in self.turns))

    @property
    def num_samples(self) -> int:
        return max(turn.end for turn in self.turns) + SAMPLE_RATE

    @property
    def overlap(self) -> float:
        """The share of the time with speech in which more than one person speaks."""
        talking = np.zeros(self.num_samples, np.int8)
        for turn in self.turns:
            talking[turn.start : turn.end] += 1
        return float(np.sum(talking > 1) / np.sum(talking > 0))

    def with_quiet(self, speaker: str, level_db: float = -20.0) -> "Room":
        def soften(clip: Clip) -> Clip:
            scale = amplitude(level_db) if clip.speaker == speaker else 1.0
            return replace(clip, audio=clip.audio * scale)

        return Room(self.seed, tuple(Turn(soften(turn.clip), turn.start) for turn in self.turns))

    def voices(self) -> dict[str, Waveform]:
        voices = {speaker: np.zeros(self.num_samples, np.float32) for speaker in self.speakers}
        for turn in self.turns:
            voices[turn.clip.speaker][turn.start : turn.end] += turn.clip.audio
        return voices

    def tracks(self, echo: Echo | None = None) -> dict[str, Pcm]:
        """Return what each microphone picks up: its speaker, faint noise and any echo."""
        rng = np.random.default_rng(self.seed)
        voices = self.voices()
        heard = {
            speaker: voice + rng.normal(0, amplitude(NOISE_DBFS), len(voice))
            for speaker, voice in voices.items()
        }
        for source, voice in voices.items():
            for speaker in voices:
                if echo and speaker != source:
                    heard[speaker] += leak(voice, echo, rng)
        delays_s = rng.permutation(np.linspace(0, echo.skew_s if echo else 0, len(heard)))
        return {
            speaker: np.roll(to_pcm(audio), to_samples(delay_s))
            for (speaker, audio), delay_s in zip(heard.items(), delays_s, strict=True)
        }


def amplitude(level_db: float) -> float:
    return 10 ** (level_db / 20)


def leak(voice: Waveform, echo: Echo, rng: np.random.Generator) -> Waveform:
    """Return a late, reverberant copy of `voice`, whose energy is `echo.level_db` below it."""
    time_s = np.arange(to_samples(echo.rt60_s)) / SAMPLE_RATE
    response = rng.normal(size=len(time_s)) * 1e-3 ** (time_s / echo.rt60_s)
    response /= np.linalg.norm(response)
    response[0] = amplitude(echo.direct_to_reverberant_db)
    size = 1 << (len(voice) + 2 * SAMPLE_RATE).bit_length()
    copy = np.fft.irfft(np.fft.rfft(voice, size) * np.fft.rfft(response, size))
    copy = np.roll(copy, to_samples(rng.uniform(*echo.lag_s)))[: len(voice)]
    scale = amplitude(echo.level_db) * np.linalg.norm(voice) / np.linalg.norm(copy)
    return (copy * scale).astype(np.float32)


def compose(
    clips: list[Clip], seed: int, turns_each: int = 3, people: int = 4, overlap: float = 1 / 3
) -> Room:
    """Have people speak in rotation, starting early enough to overlap by the given share."""
    rng = np.random.default_rng(seed)
    by_speaker = defaultdict(list)
    for index in rng.permutation(len(clips)):
        by_speaker[clips[index].speaker].append(clips[index])
    speakers = rng.choice(sorted(by_speaker), people, replace=False)
    order = [by_speaker[speaker][n] for n in range(turns_each) for speaker in speakers]
    eagerness = rng.uniform(0.3, 1.0, len(order))

    def lay_out(pull: float) -> Room:
        turns = [Turn(order[0], SAMPLE_RATE // 2)]
        for clip, eager in zip(order[1:], eagerness, strict=False):
            last = turns[-1]
            start = max(turn.end for turn in turns) - round(pull * eager * len(last.clip.audio))
            rested = [turn.end + SAMPLE_RATE for turn in turns if turn.clip.speaker == clip.speaker]
            turns.append(Turn(clip, max(start, last.start, *rested)))
        return Room(seed, tuple(turns))

    low, high = 0.0, 1.0
    for _ in range(10):
        pull = (low + high) / 2
        low, high = (pull, high) if lay_out(pull).overlap < overlap else (low, pull)
    return lay_out(high)


def read_clips(folder: Path) -> list[Clip]:
    """Read a folder of one utterance per FLAC file, with a SegLST `reference.json`."""
    return [
        Clip(row["speaker"], row["words"], level(read_audio(folder / f"{row['session_id']}.flac")))
        for row in json.loads((folder / "reference.json").read_text())
    ]


def read_audio(path: Path) -> Waveform:
    return to_waveform(np.concatenate([*media.read_audio(path)]))


def level(audio: Waveform) -> Waveform:
    return audio * np.float32(amplitude(SPEECH_DBFS) / np.sqrt(np.mean(audio**2)))


def through_opus(pcm: Pcm, bit_rate: int = 24_000) -> Pcm:
    encoder = av.CodecContext.create("libopus", "w")
    encoder.sample_rate, encoder.layout, encoder.format = SAMPLE_RATE, "mono", "s16"
    encoder.bit_rate = bit_rate
    encoder.options = {"application": "voip"}
    decoder = av.CodecContext.create("libopus", "r")
    decoder.layout = "mono"
    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
    frame = av.AudioFrame.from_ndarray(to_waveform(pcm)[None], format="flt", layout="mono")
    frame.sample_rate = SAMPLE_RATE
    packets = [*encoder.encode(frame), *encoder.encode(None)]
    decoded = [frame for packet in packets for frame in decoder.decode(packet)]
    frames = [out for frame in [*decoded, None] for out in resampler.resample(frame)]
    return to_pcm(np.concatenate([frame.to_ndarray()[0] for frame in frames])[: len(pcm)])


def remove_echo(tracks: dict[str, Pcm]) -> dict[str, Pcm]:
    """Pass tracks of one length through the echo remover. A last part block stays as it is."""
    remover = EchoRemover()
    cleaned = {name: pcm.copy() for name, pcm in tracks.items()}
    for end in range(BLOCK_SAMPLES, min(map(len, tracks.values())) + 1, BLOCK_SAMPLES):
        block = slice(end - BLOCK_SAMPLES, end)
        for name, pcm in remover.process({n: pcm[block] for n, pcm in tracks.items()}).items():
            cleaned[name][block] = pcm
    return cleaned
