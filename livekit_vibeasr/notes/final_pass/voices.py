"""Turns the offline model's labels on a shared microphone into people. Scores are logs of odds.

A label holds only within one part. It is believed unless the voices clearly say otherwise: a
label that covers two voices is divided, labels with one voice are joined, and a segment that
plainly belongs to another voice moves there.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from ...core.transcript import Span, Spans, Utterance
from ...core.voices.embeddings import EmbeddingStats, pool, two_sides

_DIFFERENT = -3.0
_SAME_DESPITE_LABELS = 0.97
"""The similarity at which two labels of one part are one person. Strangers reached 0.91."""
_MOVE = 6.0
_MIN_SIDE_S = 4.0
_MIN_ON_A_SIDE = 2
_MAX_SAMPLES = 200
_MAJORITY = 0.6


@dataclass(frozen=True)
class LabelledSegment:
    """A segment's label and voice. One with no `label` joins the voice that it sounds like."""

    part: int
    label: str | None
    span: Span
    evidence: EmbeddingStats


def find_people(heard: Sequence[LabelledSegment], live: Sequence[Utterance]) -> list[Hashable]:
    """Return the same value for all of one person's segments."""
    labelled: dict[tuple[int, str | None], list[int]] = defaultdict(list)
    for index, each in enumerate(heard):
        labelled[each.part, each.label].append(index)
    groups = [side for group in labelled.values() for side in _divide(heard, group)]
    groups = _join(heard, groups, live)
    voices = [pool(heard[index].evidence for index in group) for group in groups]
    people: list[Hashable] = [0] * len(heard)
    for number, group in enumerate(groups):
        for index in group:
            odds = [heard[index].evidence.odds(voice) for voice in voices]
            best = max(range(len(odds)), key=odds.__getitem__)
            needed = 0.0 if heard[index].label is None else _MOVE
            people[index] = best if odds[best] - odds[number] > needed else number
    return people


def live_voices(
    people: Sequence[Hashable], spans: Sequence[Span], live: Sequence[Utterance]
) -> dict[Hashable, str]:
    """Return the live voice of each person who, mostly, was that voice and no other.

    A live voice that covered several people goes to nobody, since its name could be wrong.
    """
    spoken: dict[str, list[Span]] = defaultdict(list)
    for line in live:
        if line.speaker.voice:
            spoken[line.speaker.voice].append(line.span)
    shared_s: dict[tuple[Hashable, str], float] = defaultdict(float)
    for voice, times in spoken.items():
        covered = Spans(times)
        for person, span in zip(people, spans, strict=True):
            shared_s[person, voice] += covered.covered_s(*span)
    of_person, of_voice = defaultdict[Hashable, float](float), defaultdict[str, float](float)
    for (person, voice), seconds in shared_s.items():
        of_person[person] += seconds
        of_voice[voice] += seconds
    return {
        person: voice
        for (person, voice), seconds in shared_s.items()
        if seconds > _MAJORITY * max(of_person[person], of_voice[voice])
    }


def _divide(heard: Sequence[LabelledSegment], group: list[int]) -> Iterator[list[int]]:
    embedded = [index for index in group if heard[index].evidence]
    longest = sorted(embedded, key=lambda index: -heard[index].evidence.precision)[:_MAX_SAMPLES]
    if len(longest) >= 2 * _MIN_ON_A_SIDE:
        samples = [heard[index].evidence for index in longest]
        sides = two_sides(samples)
        first, second = (
            pool(sample for sample, side in zip(samples, sides, strict=True) if side == which)
            for which in (True, False)
        )
        if (
            min(Counter(sides)[True], Counter(sides)[False]) >= _MIN_ON_A_SIDE
            and min(first.duration_s, second.duration_s) >= _MIN_SIDE_S
            and first.odds(second) < _DIFFERENT
        ):
            halves: tuple[list[int], list[int]] = [], []
            side = False
            for index in group:  # A segment with no embedding goes with the one before it.
                if evidence := heard[index].evidence:
                    side = evidence.similarity(second) > evidence.similarity(first)
                halves[side].append(index)
            if all(halves):
                for half in halves:
                    yield from _divide(heard, half)
                return
    yield group


@dataclass
class _Cluster:
    """Segments that are taken to be one person's, and the parts in which they have a label."""

    segments: list[int]
    evidence: EmbeddingStats
    parts: set[int]
    live_voice: str | None


def _join(
    heard: Sequence[LabelledSegment], groups: list[list[int]], live: Sequence[Utterance]
) -> list[list[int]]:
    """Join the likeliest pair first. Without embeddings, the live voices link the parts."""
    people = []
    for part, run in itertools.groupby(
        sorted(groups, key=lambda group: heard[group[0]].part), lambda group: heard[group[0]].part
    ):
        in_part = list(run)
        numbers = [number for number, group in enumerate(in_part) for _ in group]
        was = live_voices(numbers, [heard[i].span for group in in_part for i in group], live)
        for number, group in enumerate(in_part):
            evidence = pool(heard[index].evidence for index in group)
            parts = set() if heard[group[0]].label is None else {part}
            people.append(_Cluster(group, evidence, parts, was.get(number)))
    while len(people) > 1:
        pairs = itertools.combinations(people, 2)
        odds, first, second = max(((_odds(a, b), a, b) for a, b in pairs), key=lambda x: x[0])
        if odds <= 0:
            break
        people.remove(second)
        first.segments += second.segments
        first.evidence += second.evidence
        first.parts |= second.parts
        first.live_voice = first.live_voice or second.live_voice
    return [person.segments for person in people]


def _odds(first: _Cluster, second: _Cluster) -> float:
    odds = first.evidence.odds(second.evidence)
    if first.parts & second.parts:
        doubt = first.evidence.spread(second.evidence) if odds else 0.0
        is_same = first.evidence.similarity(second.evidence) - doubt > _SAME_DESPITE_LABELS
        return odds if is_same else -1.0
    return odds + (first.live_voice is not None and first.live_voice == second.live_voice)
