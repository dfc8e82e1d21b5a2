"""Prints cut-ins against the mean wait, for fixed endpoints and for the plugin's own rule.

    python -m benchmarks.turn_ends DIR [--cache FOLDER]

DIR holds bank-calls/ (a track for each speaker) and clinic-interviews/ (one track, and a reference
with turns but no times). Each utterance is cut, decoded and judged as a live stream would do it. A
cut-in is a turn that is ended in a pause of up to 3 s, after which the same person goes on. The
wait is the silence until a real end of turn is noticed, without the time to decode.

The rule's one fitted constant is fitted on the calls, each call left out of its own fit. The
interviews take the constant that ships. The server is VIBEASR_URL, or else one is started, unless
the cache has every file's text.
"""

import argparse
import asyncio
import contextlib
import difflib
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.conversations import Row, read_reference
from livekit_vibeasr import STT, private_server
from livekit_vibeasr.client.retry import PLAYBACK
from livekit_vibeasr.client.speech import find_speech
from livekit_vibeasr.client.transcriber import transcribe
from livekit_vibeasr.client.turn_detector import local_detector, measure_doubt
from livekit_vibeasr.client.vad import DefaultVAD
from livekit_vibeasr.core.audio import to_samples
from livekit_vibeasr.core.endpointing import DOUBT_S, TurnEvidence, silence_needed_s
from livekit_vibeasr.core.text import word_keys
from livekit_vibeasr.core.voices import VoiceTracker
from livekit_vibeasr.media import read_audio

ENDPOINT_S = 0.5
LONGEST_PAUSE_S = 3.0
LONGEST_FILE_S = 180
"""Every call is shorter. Of each interview, only this much is heard."""
NOTICED_S = 0.064
"""The VAD needs two windows to notice that speech has resumed."""
FIXED_S = (0.5, 0.6, 0.7, 0.8, 1.0, 1.5, 2.0)
CANDIDATES_S = (1.0, 1.5, 2.0, 2.5, 3.0)


@dataclass(frozen=True)
class Spoken:
    """An utterance that has words."""

    start_s: float
    end_s: float
    text: str
    doubt: float


@dataclass(frozen=True)
class Stop:
    """Where someone fell silent. `pause_s` is infinite if their turn was over."""

    session: str
    evidence: TurnEvidence
    pause_s: float


async def hear(path: Path) -> list[Spoken]:
    pcm = np.concatenate(list(read_audio(path)))[: to_samples(LONGEST_FILE_S)]
    options = replace(STT(endpoint_s=ENDPOINT_S).options, recorded=True)
    finals = (await transcribe(pcm, options, VoiceTracker(), retry=PLAYBACK)).finals
    stretches = await find_speech([(0, pcm)], DefaultVAD(), ENDPOINT_S)

    def stretch_of(start_s: float, end_s: float) -> int:
        shared_s = [min(end_s, s.span.end_s) - max(start_s, s.span.start_s) for s in stretches]
        return int(np.argmax(shared_s))

    spoken = []
    for final in finals:
        stretch = stretches[stretch_of(*final.span)]
        doubt = await measure_doubt(local_detector(), stretch.pcm, options.language)
        spoken.append(Spoken(*stretch.span, final.text, doubt))
    return spoken


def heard(paths: Sequence[Path], cache: Path) -> dict[Path, list[Spoken]]:
    files = {path: cache / f"{path.name}.json" for path in paths}
    missing = [path for path in paths if not files[path].exists()]
    with private_server() if missing else contextlib.nullcontext():
        for path in missing:
            files[path].write_text(json.dumps([vars(each) for each in asyncio.run(hear(path))]))
    return {path: [Spoken(**row) for row in json.loads(files[path].read_bytes())] for path in paths}


def stop(session: str, spoken: Spoken, pause_s: float) -> Iterator[Stop]:
    """After a longer silence, nobody can say whether the same speaker's turn went on."""
    if pause_s <= LONGEST_PAUSE_S or pause_s == math.inf:
        yield Stop(session, TurnEvidence(text=spoken.text, doubt=spoken.doubt), pause_s)


def stops_in_call(session: str, tracks: Sequence[list[Spoken]]) -> Iterator[Stop]:
    """A turn is over if the other person speaks before its speaker goes on."""
    for own, other in itertools.permutations(tracks):
        starts_s = [*(spoken.start_s for spoken in own[1:]), math.inf]
        for spoken, next_s in zip(own, starts_s, strict=True):
            answered = any(each.end_s > spoken.end_s and each.start_s < next_s for each in other)
            yield from stop(session, spoken, math.inf if answered else next_s - spoken.end_s)


def stops_in_interview(session: str, track: list[Spoken], rows: list[Row]) -> Iterator[Stop]:
    """The words on each side of a silence are looked up in the reference, to find their speaker."""
    said = [(word, row["speaker"]) for row in rows for word in word_keys(row["words"])]
    written = [(word, n) for n, spoken in enumerate(track) for word in word_keys(spoken.text)]
    words = [word for word, _ in said], [word for word, _ in written]
    speakers: list[list[str]] = [[] for _ in track]
    for a, b, size in difflib.SequenceMatcher(None, *words, autojunk=False).get_matching_blocks():
        for step in range(size):
            speakers[written[b + step][1]].append(said[a + step][1])
    for n, (spoken, following) in enumerate(itertools.pairwise(track)):
        pause_s = following.start_s - spoken.end_s
        # A monologue is also cut at shorter pauses, which never end a turn.
        if speakers[n] and speakers[n + 1] and pause_s + NOTICED_S >= ENDPOINT_S:
            goes_on = speakers[n][-1] == speakers[n + 1][0]
            yield from stop(session, spoken, pause_s if goes_on else math.inf)


def waits_s(stops: Sequence[Stop], doubt_s: float) -> list[float]:
    return [max(ENDPOINT_S, silence_needed_s(each.evidence, doubt_s)) for each in stops]


def rules(stops: Sequence[Stop]) -> dict[str, list[float]]:
    """Return the waits of the plugin's rule, and of each of its two parts."""
    wordless = [replace(each, evidence=replace(each.evidence, text="")) for each in stops]
    return {
        "Text alone": waits_s(stops, 0),
        "Detector alone": waits_s(wordless, DOUBT_S),
        "Text and detector": waits_s(stops, DOUBT_S),
    }


def cut_ins(stops: Sequence[Stop], waits: Sequence[float]) -> int:
    return sum(w < s.pause_s + NOTICED_S < math.inf for s, w in zip(stops, waits, strict=True))


def at_ends(stops: Sequence[Stop], waits: Sequence[float]) -> list[float]:
    return [w for s, w in zip(stops, waits, strict=True) if s.pause_s == math.inf]


def against_fixed(stops: Sequence[Stop], waits: Sequence[float]) -> tuple[int, int]:
    """Return the cut-ins, and those of the fixed endpoint with the same mean wait."""
    mean_s = float(np.mean(at_ends(stops, waits)))
    return cut_ins(stops, waits), cut_ins(stops, [mean_s] * len(stops))


def fit(stops: Sequence[Stop]) -> float:
    return min(CANDIDATES_S, key=lambda s: np.divide(*against_fixed(stops, waits_s(stops, s))))


def report(title: str, stops: Sequence[Stop], ours_by_name: dict[str, list[float]]) -> None:
    num_turns = sum(each.pause_s == math.inf for each in stops)
    print(f"\n{title}: {num_turns} ends of turn, and {len(stops) - num_turns} pauses inside one")
    print(f"{'':32}Mean wait  Ends held  Cut-ins  Per 100 turns  Fixed, same wait")
    fixed = {f"Fixed, {wait_s} s": [wait_s] * len(stops) for wait_s in FIXED_S}
    for name, waits in (fixed | ours_by_name).items():
        ends, (ours, theirs) = np.array(at_ends(stops, waits)), against_fixed(stops, waits)
        line = f"{name:32}{ends.mean():7.2f} s{np.mean(ends > ENDPOINT_S):11.0%}{ours:9}"
        line += f"{100 * ours / num_turns:15.0f}"
        print(line + (f"{theirs:11} ({ours / theirs - 1:+.0%})" if name in ours_by_name else ""))


def compare(folder: Path, cache: Path) -> None:
    calls = sorted((folder / "bank-calls").glob("*.flac"))
    interviews = sorted((folder / "clinic-interviews").glob("*.mp3"))
    tracks = heard([*calls, *interviews], cache)
    stops, left_out, fitted = [], [], []
    for session, paths in itertools.groupby(calls, key=lambda path: path.name.split(".")[0]):
        stops += stops_in_call(session, [tracks[path] for path in paths])
    for session, own in itertools.groupby(stops, key=lambda each: each.session):
        fitted.append(fit([each for each in stops if each.session != session]))
        left_out += waits_s(list(own), fitted[-1])
    report("bank-calls", stops, rules(stops) | {"The same, each call left out": left_out})
    print(f"DOUBT_S is {DOUBT_S}. All the calls fit {fit(stops)}, and those left in fit {fitted}")
    stops = []
    for path in interviews:
        rows = [row for row in read_reference(path.parent) if row["session_id"] == path.stem]
        stops += stops_in_interview(path.stem, tracks[path], rows)
    if stops:
        report("clinic-interviews", stops, rules(stops))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cache", type=Path, help="keeps each file's text and doubts")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        cache = options.cache or Path(scratch)
        cache.mkdir(parents=True, exist_ok=True)
        compare(options.folder, cache)


if __name__ == "__main__":
    main()
