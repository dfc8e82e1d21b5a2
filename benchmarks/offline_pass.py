"""Accuracy of the final transcript beside the live one, which is Parakeet's.

    python -m benchmarks.offline_pass DIR [--case rooms|echo|hybrid|calls]

DIR holds read-english/ and bank-calls/. But for `calls`, the offline model is scripted, so
they measure how its words are given back to people. In `calls` Parakeet redoes the recording.
"""

import asyncio
import itertools
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from benchmarks.compose import Clip, Echo, Room, Turn, compose, leak, read_clips
from benchmarks.conversations import read_reference
from benchmarks.rooms import SEEDS, reference
from livekit_vibeasr import STT
from livekit_vibeasr.core.audio import Pcm, Waveform, to_pcm, to_samples, to_waveform
from livekit_vibeasr.core.protocol import Segment
from livekit_vibeasr.engines.base import OfflineResult
from livekit_vibeasr.evaluation import scoring
from livekit_vibeasr.evaluation.scoring import Row
from livekit_vibeasr.media import read_audio
from tests.notes.support import audio_of, journal_of, record
from tests.support.offline import ScriptedOffline
from tests.support.parakeet import parakeet
from tests.support.serving import serve
from tests.support.voices import speaker_embedder

JITTER = to_samples(1.0)
WORDS_PER_SEGMENT = 30
_FRAME = to_samples(0.02)

Word = tuple[int, str, int]
"""A word's sample, its text, and the number of the turn that it is in."""


@dataclass
class Scores:
    reference: list[Row]
    live: list[Row]
    final: list[Row]

    def __str__(self) -> str:
        return (
            "; ".join(
                f"{name} cpWER {scoring.cpwer(self.reference, rows):.1f}%, "
                f"tcpWER {scoring.tcpwer(self.reference, rows):.1f}%, {count_words(rows)} words"
                for name, rows in (("live", self.live), ("final", self.final))
            )
            + f"; reference {count_words(self.reference)} words"
        )


def count_words(rows: list[Row]) -> int:
    return sum(len(scoring.normalise(row["words"]).split()) for row in rows)


def timed_words(turn: Turn, number: int) -> Iterator[Word]:
    """The reference has no word times, so its words are spread over the clip's loud frames."""
    audio, words = turn.clip.audio, turn.clip.words.split()
    level = audio[: len(audio) // _FRAME * _FRAME].reshape(-1, _FRAME).std(axis=1)
    loud = np.flatnonzero(level > audio.std() / 2)
    for index, word in enumerate(words):
        yield (
            turn.start + int(loud[int((index + 0.5) * len(loud) / len(words))]) * _FRAME,
            word,
            number,
        )


def hear(audio: Waveform, tracks: dict[str, Pcm], words: dict[str, list[Word]]) -> list[Word]:
    """Find each piece of a part in the tracks, by its samples, and return the words inside it."""
    pcm, heard = to_pcm(audio), []
    sound = np.flatnonzero(pcm)
    breaks = np.flatnonzero(np.diff(sound) > to_samples(0.35))
    for start, end in zip(sound[np.r_[0, breaks + 1]], sound[np.r_[breaks, -1]], strict=True):
        peak = start + max(0, int(np.abs(audio[start:end]).argmax()) - 100)
        for name, track in tracks.items():
            if (found := track.tobytes().find(pcm[peak : peak + 100].tobytes())) >= 0:
                moved = ((at + peak - found // 2, *rest) for at, *rest in words[name])
                heard += sorted(word for word in moved if start <= word[0] < end)
    return heard


def segment(words: list[Word], label: int, jitter: Callable[[], int], length: int) -> Segment:
    start, end = sorted(np.clip([words[0][0] + jitter(), words[-1][0] + jitter()], 0, length))
    text = " ".join(text for _, text, _ in words)
    return Segment(text=text, start=int(start), end=int(end), label=label)


def in_order(segments: list[Segment]) -> OfflineResult:
    """A model writes its segments in order, whatever times it gives them."""
    starts = itertools.accumulate((each.start for each in segments), max)
    return OfflineResult(
        tuple(
            each.model_copy(update={"start": start, "end": max(start, each.end)})
            for each, start in zip(segments, starts, strict=True)
        )
    )


async def meet(
    session: str,
    url: str,
    tracks: dict[str, Pcm],
    scores: Scores,
    offline: Any = None,
    **options: Any,
) -> None:
    def row(speaker: str, line: Any) -> Row:
        return scoring.row(session, speaker, line.start_s, line.end_s, line.text)

    with tempfile.TemporaryDirectory() as directory:
        stt = STT(url=url, language="en", interim_results=False)
        taker = await record(stt, Path(directory), tracks, **options)
        await taker.stop()
        if offline:
            offline.tracks = audio_of(taker.folder, cleaned=True)
        minutes = await taker.write_minutes()
        scores.live += (row(line.speaker.id, line) for line in journal_of(taker.folder).finals)
    if minutes.status != "final":
        raise RuntimeError(minutes.failure)
    scores.final += (row(line.speaker_id, line) for line in minutes.lines)


async def rooms(clips: list[Clip], echo: Echo | None = None) -> Scores:
    """The offline model has the right words, but one speaker, no punctuation and rough times."""
    scores, rng = Scores([], [], []), np.random.default_rng(0)
    words: dict[str, list[Word]] = {}

    def script(audio: Waveform, _: str) -> OfflineResult:
        heard = hear(audio, offline.tracks, words)
        groups = (heard[n : n + WORDS_PER_SEGMENT] for n in range(0, len(heard), WORDS_PER_SEGMENT))
        return in_order(
            [segment(each, 0, lambda: rng.integers(-JITTER, JITTER), len(audio)) for each in groups]
        )

    offline = ScriptedOffline(script)
    async with serve(parakeet(), offline=offline) as server:
        for room in (compose(clips, seed) for seed in SEEDS):
            words = {speaker: [] for speaker in room.speakers}
            for number, turn in enumerate(room.turns):
                words[turn.clip.speaker] += timed_words(turn, number)
            scores.reference += reference(room)
            await meet(str(room.seed), server.url, room.tracks(echo), scores, offline)
    return scores


class Collapsed:
    """Parakeet as a model with speaker labels, which gives everyone the same one."""

    def __init__(self) -> None:
        self.info = parakeet().info.model_copy(update={"labels": True})

    def __getattr__(self, name: str) -> Any:
        return getattr(parakeet(), name)


def hybrid_tracks(room: Room) -> dict[str, Pcm]:
    """Three people share a microphone, which also picks up two remote ones from a loudspeaker."""
    tracks, rng = room.tracks(), np.random.default_rng(room.seed)
    present = [to_waveform(tracks.pop(speaker)) for speaker in room.speakers[::2]]
    leaks = [leak(room.voices()[speaker], Echo(), rng) for speaker in tracks]
    return {"room": to_pcm(np.sum([*present, *leaks], axis=0)), **tracks}


async def hybrid(clips: list[Clip]) -> Scores:
    """The offline model has the right labels, and on the shared track also reads the leak."""
    scores = Scores([], [], [])
    words: dict[str, list[Word]] = {}

    def script(audio: Waveform, _: str) -> OfflineResult:
        turns = itertools.groupby(hear(audio, offline.tracks, words), lambda word: word[2])
        edges = itertools.cycle([-to_samples(0.2), to_samples(0.2)])
        labels = [room.speakers.index(turn.clip.speaker) for turn in room.turns]
        return in_order(
            [segment([*each], labels[number], edges.__next__, len(audio)) for number, each in turns]
        )

    offline = ScriptedOffline(script)
    async with (
        serve(Collapsed()) as live,
        serve(None, offline=offline, load_speaker_embedder=speaker_embedder) as second,
    ):
        for room in (compose(clips, seed, 2, overlap=0.0, people=5) for seed in SEEDS):
            tracks = hybrid_tracks(room)
            words = {name: [] for name in tracks}
            for number, turn in enumerate(room.turns):
                for name in {"room", turn.clip.speaker} & tracks.keys():
                    words[name] += timed_words(turn, number)
            scores.reference += reference(room)
            options = {"shared_mics": ["room"], "offline_url": second.url}
            await meet(str(room.seed), live.url, tracks, scores, offline, **options)
    return scores


async def calls(folder: Path) -> Scores:
    scores = Scores(read_reference(folder), [], [])
    async with serve(parakeet()) as server:
        for session in sorted({row["session_id"] for row in scores.reference}):
            tracks = {
                file.stem: np.concatenate([*read_audio(file)])
                for file in sorted(folder.glob(f"{session}.*.flac"))
            }
            await meet(session, server.url, tracks, scores)
    return scores


CASES = {
    "rooms": lambda folder: rooms(read_clips(folder / "read-english")),
    "echo": lambda folder: rooms(read_clips(folder / "read-english"), Echo()),
    "hybrid": lambda folder: hybrid(read_clips(folder / "read-english")),
    "calls": lambda folder: calls(folder / "bank-calls"),
}
Case = StrEnum("Case", list(CASES))


def main(
    folder: Path, case: Annotated[list[Case] | None, typer.Option(help="Run only these.")] = None
) -> None:
    for name in case or list(Case):
        print(f"{name}: {asyncio.run(CASES[name](folder))}", flush=True)


if __name__ == "__main__":
    typer.run(main)
