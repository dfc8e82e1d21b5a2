"""Finds the people on a shared microphone, with the whole recording in view."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from ...core.audio import to_seconds
from ...core.protocol import Segment, VoiceCalibration
from ...core.transcript import Span, Spans, Utterance
from ...core.voices import Voice, Voiceprint, VoiceTracker
from ...core.voices.clustering import (
    Cluster,
    VoiceSample,
    assign_voices,
    find_voices,
    pool_clusters,
)
from ...core.voices.embeddings import compare
from ...core.voices.names import match_names, usable_voiceprints

_MAJORITY = 0.6
_PLAINLY = 3.0
"""Most strangers are over this many times as far as `same_voice`, and repeated phrases nearer."""


@dataclass(frozen=True)
class VoicedSegment:
    """A segment on the meeting clock, with what its server said of its embedding."""

    segment: Segment
    encoder: str | None
    calibration: VoiceCalibration | None


class SegmentCollector(VoiceTracker):
    """Puts off telling voices apart: each segment becomes a final, whose voice is its number."""

    def __init__(self) -> None:
        super().__init__()
        self._segments: list[VoicedSegment] = []

    def assign(self, segments: Sequence[Segment], *, learn: bool) -> list[Voice]:
        voices = [Voice(str(len(self._segments) + index)) for index in range(len(segments))]
        if self._calibration is None:  # Text can come before a context's first label, which is 0.
            segments = [each.model_copy(update={"label": each.label or 0}) for each in segments]
        if learn:
            self._segments += (VoicedSegment(e, self._encoder, self._calibration) for e in segments)
        return voices

    def segments_of(self, finals: Sequence[Utterance]) -> list[VoicedSegment]:
        return [self._segments[int(final.speaker.voice)] for final in finals if final.speaker.voice]


def find_people(
    heard: Sequence[VoicedSegment],
    live: Sequence[Utterance],
    voiceprints: Sequence[Voiceprint] = (),
    num_speakers: int | None = None,
) -> tuple[list[Hashable], dict[Hashable, str]]:
    """Return the same value for all of one person's segments, and the enrolled people's names.

    Embeddings are compared only under one encoder, and bare labels only within one context. Where
    that divides a recording, the live voices link its parts.
    """
    parts: dict[Hashable, list[int]] = defaultdict(list)
    for index, each in enumerate(heard):
        parts[each.encoder if each.calibration else each.segment.context].append(index)
    people: list[Hashable] = [None] * len(heard)
    names: dict[Hashable, str] = {}
    for part, indices in parts.items():
        segments = [heard[index].segment for index in indices]
        numbers, named = _tell_apart(heard[indices[0]], segments, live, voiceprints, num_speakers)
        spans = [Span(to_seconds(each.start), to_seconds(each.end)) for each in segments]
        was = live_voices(numbers, spans, live)
        for index, number in zip(indices, numbers, strict=True):
            people[index] = was.get(number, (part, number))
        names |= {was.get(number, (part, number)): name for number, name in named.items()}
    return people, names


def _tell_apart(
    first: VoicedSegment,
    segments: Sequence[Segment],
    live: Sequence[Utterance],
    voiceprints: Sequence[Voiceprint],
    num_speakers: int | None,
) -> tuple[list[int], dict[int, str]]:
    if not (first.encoder and (calibration := first.calibration)):
        # Words that the model gave to nobody are not guessed at.
        return [-1 if each.label is None else each.label for each in segments], {}
    samples = [VoiceSample.of(segment, calibration) for segment in segments]
    voices = find_voices(samples, calibration, num_speakers)
    voices += _brief_speakers(samples, voices, live, calibration)
    voices = voices[:num_speakers]
    pools = dict(enumerate(pool_clusters(samples, voices)))
    names = match_names(pools, usable_voiceprints(voiceprints, first.encoder), calibration, {})
    return assign_voices(samples, voices, calibration), names


def _brief_speakers(
    samples: Sequence[VoiceSample],
    voices: Sequence[Cluster],
    live: Sequence[Utterance],
    calibration: VoiceCalibration,
) -> list[Cluster]:
    """Return the live voices that said too little for a long meeting, but are surely people.

    Such a voice had an enrolled name, or is plainly unlike everyone else.
    """
    lines: dict[str, list[Utterance]] = defaultdict(list)
    for line in live:
        if line.speaker.voice:
            lines[line.speaker.voice].append(line)
    found, taken = list(voices), {index for voice in voices for index in voice}
    for key, said in lines.items():
        spoken = Spans(line.span for line in said)
        own = [
            index
            for index, sample in enumerate(samples)
            if sample.words and 2 * spoken.covered_s(*sample.span) > sample.span.duration_s
        ]
        stray = [index for index in own if index not in taken]
        if 2 * len(stray) > len(own):
            similarity, _ = compare(pool_clusters(samples, [stray]), pool_clusters(samples, found))
            is_named = not said[-1].speaker.name.endswith(f"({key})")
            if 1 - similarity.max() > (1 - calibration.same_voice) * (1 if is_named else _PLAINLY):
                found.append(stray)
                taken.update(stray)
    return found[len(voices) :]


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
