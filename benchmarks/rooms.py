"""Accuracy in four-person rooms with crosstalk and echo, through the server and a RoomListener.

Usage: python -m benchmarks.rooms FOLDER_OF_UTTERANCES
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.compose import Clip, Echo, Room, compose, read_clips, remove_echo, through_opus
from livekit_vibeasr import STT
from livekit_vibeasr.core.audio import Pcm, to_pcm, to_seconds
from livekit_vibeasr.engines.base import Engine
from livekit_vibeasr.engines.load import CPU_MODEL, NO_MODEL, load_engine, plan_for
from livekit_vibeasr.engines.plan import Runtime
from livekit_vibeasr.evaluation import scoring
from livekit_vibeasr.evaluation.scoring import Row
from tests.support.serving import serve, transcribe

SEEDS = (1, 2, 3)
SAME_ROOM = Echo(lag_s=(0.003, 0.012), skew_s=0.09)

Play = tuple[float, dict[str, Pcm]]
"""Tracks that start together, and the time in the room at which they do."""


def one_by_one(room: Room) -> Iterator[Play]:
    for turn in room.turns:
        yield to_seconds(turn.start), {turn.clip.speaker: to_pcm(turn.clip.audio)}


CASES: dict[str, Callable[[Room], Iterable[Play]]] = {
    "one-by-one": one_by_one,
    "clean": lambda room: [(0, room.tracks())],
    "quiet": lambda room: [(0, room.with_quiet(room.speakers[1]).tracks())],
    "echo": lambda room: [(0, room.tracks(Echo()))],
    "same-room": lambda room: [
        (0, {name: through_opus(pcm) for name, pcm in room.tracks(SAME_ROOM).items()})
    ],
}
Case = StrEnum("Case", list(CASES))


def reference(room: Room) -> list[Row]:
    return [
        scoring.row(
            str(room.seed),
            turn.clip.speaker,
            to_seconds(turn.start),
            to_seconds(turn.end),
            turn.clip.words,
        )
        for turn in room.turns
    ]


async def hear(url: str, room: Room, case: str) -> list[Row]:
    heard = []
    for start_s, tracks in CASES[case](room):
        async with STT(url=url, language="en", interim_results=False) as stt:
            finals = await transcribe(stt, tracks)
        heard += [
            scoring.row(
                str(room.seed), u.speaker.id, start_s + u.start_s, start_s + u.end_s, u.text
            )
            for u in finals
        ]
    return heard


async def score(engine: Engine, rooms: list[Room], cases: list[Case]) -> None:
    expected = [row for room in rooms for row in reference(room)]
    words = sum(len(scoring.normalise(row["words"]).split()) for row in expected)
    overlap = np.mean([room.overlap for room in rooms])
    print(f"{len(rooms)} rooms, {words} words, {overlap:.0%} of the speech overlapping")
    async with serve(engine) as server:
        for case in cases:
            heard = [row for room in rooms for row in await hear(server.url, room, case)]
            print(f"{case}: cpWER {scoring.cpwer(expected, heard):.1f}%", flush=True)


def measure_cost(clips: list[Clip]) -> None:
    """Time the echo remover alone."""
    room = compose(clips, SEEDS[0])
    talkers = {
        name: to_pcm(np.resize(voice[voice != 0], room.num_samples))
        for name, voice in list(room.voices().items())[:3]
    }
    rng = np.random.default_rng(0)
    listeners = {str(n): rng.normal(0, 10, room.num_samples).astype(np.int16) for n in range(47)}
    seven = compose(clips, SEEDS[0], turns_each=2, people=7)
    for label, tracks in {
        "3 talking": talkers,
        "3 talking and 47 silent": talkers | listeners,
        "7 people": seven.tracks(),
        "7 people, all leaking": seven.tracks(Echo()),
    }.items():
        started = time.process_time()
        remove_echo(tracks)
        share = (time.process_time() - started) / to_seconds(max(map(len, tracks.values())))
        print(f"{label}: {share:.1%} of a core")


def main(
    folder: Path,
    case: Annotated[list[Case] | None, typer.Option(help="Run only these.")] = None,
    model: str = CPU_MODEL,
    cost: Annotated[bool, typer.Option(help="Time the echo remover instead.")] = False,
) -> None:
    clips = read_clips(folder)
    if cost:
        measure_cost(clips)
    else:
        rooms = [compose(clips, seed) for seed in SEEDS]
        asyncio.run(
            score(load_engine(plan_for(model, NO_MODEL, Runtime()).live), rooms, case or list(Case))
        )


if __name__ == "__main__":
    typer.run(main)
