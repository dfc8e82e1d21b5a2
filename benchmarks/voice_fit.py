"""Fits the clustering of voices with one set left out each time, and scores the set left out.

Usage: python -m benchmarks.voice_fit SPEECH_FOLDER CACHE_FOLDER [--hour [--scripted]]

Parakeet and the voice encoder hear each recording once, and their segments are kept in the cache.
The product's own tracker and final pass then run on those segments for each setting.
"""

import asyncio
import functools
import itertools
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import typer
from pydantic import BaseModel

from benchmarks import conversations
from benchmarks.conversations import SETS, Conversation
from livekit_vibeasr import STT
from livekit_vibeasr.client.retry import FINAL_PASS
from livekit_vibeasr.client.transcriber import transcribe
from livekit_vibeasr.core.audio import to_pcm, to_seconds
from livekit_vibeasr.core.protocol import Ready, Segment
from livekit_vibeasr.core.voices import VoiceTracker, clustering
from livekit_vibeasr.engines.base import Engine
from livekit_vibeasr.evaluation import scoring
from livekit_vibeasr.evaluation.scoring import Errors, Row
from livekit_vibeasr.notes.final_pass.voices import VoicedSegment, find_people
from tests.support.labelled import LabelledEngine
from tests.support.parakeet import parakeet
from tests.support.serving import serve
from tests.support.voices import speaker_embedder

MARGINS = (1.5, 1.25, 1.0, 0.75)
"""The settings tried for 1 - `same_voice`, as multiples of the shipped one."""
BREVITY = (0.0, 0.1, 0.2)


class Heard(BaseModel):
    """One recording's finals, as the tracker was given them."""

    reference: list[Row]
    ready: Ready | None = None
    finals: list[list[Segment]] = []


class Outcome(NamedTuple):
    blind: Errors = Errors()
    live: Errors = Errors()
    final: Errors = Errors()
    people: int = 0
    live_ids: int = 0
    final_ids: int = 0

    def __add__(self, other: "Outcome") -> "Outcome":
        return Outcome(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))

    def __str__(self) -> str:
        return (
            f"{self.blind.total} words, WER {self.blind.percent:.1f}, "
            f"cpWER {self.live.percent:.1f} live and {self.final.percent:.1f} final; "
            f"{self.people} people, {self.live_ids} ids live and {self.final_ids} final"
        )


async def hear(engine: Engine, recording: Conversation, voice_model: str | None) -> Heard:
    heard = Heard(reference=recording.reference)

    class Recorder(VoiceTracker):
        def connected(self, ready):
            heard.ready = ready

        def assign(self, segments, *, learn):
            heard.finals += [list(segments)] if learn else []
            return super().assign(segments, learn=learn)

    load = functools.partial(speaker_embedder, voice_model)
    async with serve(engine, load_speaker_embedder=load) as server:
        options = STT(url=server.url, shared_mic=True).options
        await transcribe(to_pcm(recording.audio), options, Recorder(), retry=FINAL_PASS)
    return heard


def cached(
    cache: Path, recording: Conversation, voice_model: str | None, engine: Engine | None = None
) -> Heard:
    file = cache / f"{recording.name}.json"
    if not file.exists():
        cache.mkdir(parents=True, exist_ok=True)
        file.write_text(
            asyncio.run(hear(engine or parakeet(), recording, voice_model)).model_dump_json()
        )
    return Heard.model_validate_json(file.read_bytes())


def replay(heard: Heard, calibration, *, counted: bool = False) -> Outcome:
    """With `counted`, the number of people is known."""
    people = len({row["speaker"] for row in heard.reference})
    tracker = VoiceTracker()
    tracker.num_speakers = people if counted else None
    tracker.connected(heard.ready.model_copy(update={"voice_calibration": calibration}))
    live = [voice.id for final in heard.finals for voice in tracker.assign(final, learn=True)]
    segments = [segment for final in heard.finals for segment in final]
    voiced = [VoicedSegment(each, heard.ready.voice_encoder, calibration) for each in segments]
    final, _ = find_people(voiced, [], (), tracker.num_speakers)

    def errors(reference: list[Row], speakers: list) -> Errors:
        # Whole turns are scored, because the normaliser reads a number across its pieces.
        turns = itertools.groupby(zip(speakers, segments, strict=True), lambda pair: pair[0])
        rows = []
        for speaker, turn in turns:
            said = [segment for _, segment in turn]
            span = to_seconds(said[0].start), to_seconds(said[-1].end)
            rows.append(scoring.row("", str(speaker), *span, "".join(e.text for e in said)))
        return scoring.word_errors(reference, rows)

    blind = errors(scoring.anonymous(heard.reference), [""] * len(segments))
    scores = (errors(heard.reference, speakers) for speakers in (live, final))
    return Outcome(blind, *scores, people, len(set(live)), len(set(final)))


def main(
    speech: Path,
    cache: Path,
    voice_model: str | None = None,
    hour: bool = False,
    scripted: bool = False,
) -> None:
    """With --hour, replay the composed hour under the shipped setting, and fit nothing.

    With --scripted too, a script writes its reference words under one label, in place of Parakeet.
    """
    shipped = speaker_embedder(voice_model).calibration
    cache /= speaker_embedder(voice_model).name
    scoring.normalise = functools.cache(scoring.normalise)
    if hour:
        meeting = conversations.long_meeting(speech)
        script = LabelledEngine(meeting.audio, meeting.reference, "collapse") if scripted else None
        meeting = replace(meeting, name="scripted-hour" if scripted else "hour")
        print(replay(cached(cache, meeting, voice_model, script), shipped))
        return
    sets = {
        name: [cached(cache, each, voice_model) for each in conversations.recorded(speech / name)]
        for name in SETS
    }

    def outcomes(same_voice: float, brevity: float, counted: bool = False) -> dict[str, Outcome]:
        calibration = shipped.model_copy(update={"same_voice": same_voice})
        with mock.patch.object(clustering, "_BREVITY", brevity):
            return {
                name: sum((replay(each, calibration, counted=counted) for each in heard), Outcome())
                for name, heard in sets.items()
            }

    thresholds = [round(1 - margin * (1 - shipped.same_voice), 3) for margin in MARGINS]
    grid = {setting: outcomes(*setting) for setting in itertools.product(thresholds, BREVITY)}

    def best(names: set[str]) -> tuple[float, float]:
        """Each set counts the same, however many words it has."""
        return min(
            grid,
            key=lambda at: np.mean(
                [grid[at][n].live.percent + grid[at][n].final.percent for n in names]
            ),
        )

    pooled = Outcome()
    for name in SETS:
        setting = best(set(SETS) - {name})
        pooled += grid[setting][name]
        print(f"{name}, left out, at {setting}: {grid[setting][name]}")
    print(f"Pooled, left out: {pooled}")
    print(f"Best on all four: {best(set(SETS))}")
    for title, counted in (("Shipped", False), ("Shipped, with the number of people", True)):
        each = outcomes(shipped.same_voice, clustering._BREVITY, counted)
        print(f"{title}: {sum(each.values(), Outcome())}")


if __name__ == "__main__":
    typer.run(main)
