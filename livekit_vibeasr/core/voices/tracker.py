"""Gives each segment of a shared microphone a voice that lasts for the whole meeting."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from ..protocol import Ready, Segment
from .embeddings import EmbeddingStats, pool
from .labels import LabelCounts
from .matching import Samples, VoiceAssignment
from .names import Voiceprint, make_voiceprint, match_names

MAX_VOICES = 32

_MAX_SAMPLES = 32
"""About a minute of speech. Older samples go, since a voice changes as its speaker moves."""
_MERGE_SIMILARITY = 0.92


@dataclass(frozen=True)
class Voice:
    """`id` is never given to anyone else. `name` is set for an enrolled voice."""

    id: str
    name: str | None = None


class VoiceTracker:
    """The voices heard on one microphone, across context restarts and reconnects."""

    def __init__(self, enrolled: Iterable[Voiceprint] = ()) -> None:
        self.voiceprints = tuple(enrolled)
        self._enrolled: list[tuple[str, EmbeddingStats]] = []
        self._encoder: str | None = None
        self._has_embeddings = False
        self._word_times = False
        self._voices: dict[int, Samples] = {}  # the latest to speak comes last
        self._names: dict[int, str] = {}
        self._labels = LabelCounts()
        self._previous: Segment | None = None
        self._next_number = 0
        self._num_heard = 0

    def connected(self, ready: Ready) -> None:
        """Note a new connection: its labels have nothing to do with earlier ones."""
        voice_encoder = ready.voice_encoder
        self._word_times = ready.model.word_times
        self._labels = LabelCounts()
        self._previous = None
        self._has_embeddings = voice_encoder is not None
        if voice_encoder not in (None, self._encoder):
            self._encoder = voice_encoder
            self._voices, self._names = {}, {}
            self._enrolled = [
                (person.name, person.stats)
                for person in self.voiceprints
                if person.encoder == voice_encoder
            ]

    def assign(self, segments: Sequence[Segment], *, learn: bool) -> list[Voice]:
        """Return each segment's voice. Text that may be revised is passed with `learn=False`."""
        if not segments:
            return []
        if learn:
            voices = self._assign(segments)
            self._merge_and_evict()
            return voices
        draft = copy.copy(self)
        draft._voices, draft._labels = dict(self._voices), self._labels.copy()
        return draft._assign(segments)

    def voiceprint(self, name: str) -> Voiceprint:
        """Return a voiceprint of the one person who has been heard.

        Raises:
            ValueError: There was too little speech, more than one person, or no voice encoder.
        """
        if self._encoder is None:
            raise ValueError("the server gave no voice embeddings")
        return make_voiceprint(name, self._encoder, self._pooled().values())

    def _assign(self, segments: Sequence[Segment]) -> list[Voice]:
        numbers = self._by_embedding(segments) if self._has_embeddings else self._by_label(segments)
        self._names = match_names(self._pooled(), self._enrolled, self._names)
        return [Voice(f"S{number}", self._names.get(number)) for number in numbers]

    def _by_label(self, segments: Sequence[Segment]) -> list[int]:
        numbers = []
        for segment in segments:
            # Text can come before a context's first label, which is 0.
            labelled = segment.model_copy(update={"label": segment.label or 0})
            known = self._labels.voices(labelled)
            number = next(iter(known)) if known else self._new_number()
            self._note(labelled, number, EmbeddingStats())
            numbers.append(number)
        return numbers

    def _by_embedding(self, segments: Sequence[Segment]) -> list[int]:
        matching = VoiceAssignment(
            segments,
            self._voices,
            self._labels,
            self._previous,
            self._num_heard,
            word_times=self._word_times,
        )
        keys = dict.fromkeys([*matching.keys, *filter(self._voices.__contains__, matching.earlier)])
        numbers = {key: key if key >= 0 else self._new_number() for key in keys}
        for key in numbers.keys() & matching.earlier.keys():
            self._voices[numbers[key]] = matching.earlier[key]
        for index, (segment, key) in enumerate(zip(segments, matching.keys, strict=True)):
            self._note(segment, numbers[key], matching.to_learn(index))
        return [numbers[key] for key in matching.keys]

    def _new_number(self) -> int:
        self._next_number += 1
        return self._next_number - 1

    def _note(self, segment: Segment, number: int, heard: EmbeddingStats) -> None:
        samples = self._voices.pop(number, ())
        self._voices[number] = (*samples, heard)[-_MAX_SAMPLES:] if heard else samples
        self._labels.note(segment, number)
        self._previous = segment
        self._num_heard += bool(heard)

    def _pooled(self) -> dict[int, EmbeddingStats]:
        return {number: pool(samples) for number, samples in self._voices.items()}

    def _merge_and_evict(self) -> None:
        """Merge voices that turn out to be one person, and forget those beyond `MAX_VOICES`."""
        voices, pooled = self._voices, self._pooled()
        for older, newer in combinations(sorted(voices), 2):
            if older in voices and newer in voices and _is_same(pooled[older], pooled[newer]):
                voices[older] = (voices[older] + voices.pop(newer))[-_MAX_SAMPLES:]
        while len(voices) > MAX_VOICES:
            idle = list(voices)[: MAX_VOICES // 2]
            del voices[min(idle, key=lambda number: pooled[number].precision)]


def _is_same(first: EmbeddingStats, second: EmbeddingStats) -> bool:
    if not first or not second:
        return False
    return first.similarity(second) - first.spread(second) > _MERGE_SIMILARITY
