"""Gives each segment of a shared microphone a voice that lasts for the whole meeting."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..protocol import Ready, Segment, VoiceCalibration
from .clustering import Cluster, VoiceSample, assign_voices, find_voices, pool_clusters
from .names import Voiceprint, make_voiceprint, match_names, usable_voiceprints

MAX_SAMPLES = 200
"""About six minutes of speech. It bounds the memory, and the work for each result."""

_MAX_LABELS = 64


@dataclass(frozen=True)
class Voice:
    """`name` is set for an enrolled voice."""

    id: str
    name: str | None = None


class VoiceTracker:
    """The voices heard on one microphone, across context restarts and reconnects.

    For each result it clusters the remembered samples afresh, together with the new ones, so an
    early mistake does not last. A voice takes the id under which most of its samples went out.

    Attributes:
        num_speakers: How many people there are, if that is known. No more ids are given out.
    """

    def __init__(self, enrolled: Iterable[Voiceprint] = ()) -> None:
        self.voiceprints = tuple(enrolled)
        self.num_speakers: int | None = None
        self._encoder: str | None = None
        self._calibration: VoiceCalibration | None = None
        self._enrolled: Sequence[Voiceprint] = ()
        self._samples: list[VoiceSample] = []
        self._numbers: list[int] = []  # the id that each sample went out under
        self._names: dict[int, str] = {}
        self._labels: dict[tuple[int, int], int] = {}
        self._next_number = 0
        self._heard_s = 0.0

    def connected(self, ready: Ready) -> None:
        """Note a new connection. The caller keeps its contexts apart from earlier ones."""
        self._calibration = ready.voice_calibration
        if ready.voice_encoder not in (None, self._encoder):
            self._encoder = ready.voice_encoder
            self._enrolled = usable_voiceprints(self.voiceprints, self._encoder)
            self._samples, self._numbers, self._names = [], [], {}

    def assign(self, segments: Sequence[Segment], *, learn: bool) -> list[Voice]:
        """Return each segment's voice. Text that may be revised is passed with `learn=False`."""
        tracker = self if learn else copy.copy(self)  # Its methods replace, and never mutate.
        if self._calibration is None or not segments:
            return [Voice(f"S{tracker._by_label(segment)}") for segment in segments]
        numbers = tracker._by_embedding(segments, self._calibration)
        return [Voice(f"S{number}", tracker._names.get(number)) for number in numbers]

    def voiceprint(self, name: str) -> Voiceprint:
        """Return a voiceprint of the one person who has been heard.

        Raises:
            ValueError: There was too little speech, more than one person, or no voice encoder.
        """
        if self._encoder is None or self._calibration is None:
            raise ValueError("the server gave no voice embeddings")
        voices = find_voices(self._samples, self._calibration)
        chosen = assign_voices(self._samples, voices, self._calibration)
        spoken = [[i for i, its in enumerate(chosen) if its == voice] for voice in set(chosen)]
        return make_voiceprint(name, self._encoder, pool_clusters(self._samples, spoken))

    def _by_label(self, segment: Segment) -> int:
        key = segment.context, segment.label or 0  # Text can come before a context's first label.
        if key not in self._labels:
            self._labels = dict([*self._labels.items(), (key, self._new_number())][-_MAX_LABELS:])
        return self._labels[key]

    def _by_embedding(
        self, segments: Sequence[Segment], calibration: VoiceCalibration
    ) -> list[int]:
        heard = [VoiceSample.of(segment, calibration) for segment in segments]
        samples = self._samples + heard
        self._heard_s += sum(sample.stats.duration_s for sample in heard)
        voices = find_voices(samples, calibration, self.num_speakers, self._heard_s)
        # The last old sample is judged too, since its speaker is likely to go on.
        start = max(0, len(self._samples) - 1)
        chosen = assign_voices(samples, voices, calibration, start)[-len(heard) :]
        known = self._inherit_numbers(voices)
        for voice in dict.fromkeys(chosen):
            if voice not in known:
                known[voice] = self._spare_number(set(known.values()))
        pools = pool_clusters(samples, voices)
        pooled = {number: pools[voice] for voice, number in known.items() if voices}
        self._names = match_names(pooled, self._enrolled, calibration, self._names)
        numbers = [known[voice] for voice in chosen]
        self._remember(samples, self._numbers + numbers)
        return numbers

    def _inherit_numbers(self, voices: Sequence[Cluster]) -> dict[int, int]:
        """Pair voices with earlier ids, starting with the pair that shares the most speech."""
        shared_s: dict[tuple[int, int], float] = defaultdict(float)
        for voice, cluster in enumerate(voices):
            for index in cluster:
                if index < len(self._numbers):
                    shared_s[voice, self._numbers[index]] += self._samples[index].stats.duration_s
        if not shared_s and self._numbers:  # All that was said so far was too short to embed.
            return {0: self._numbers[-1]}
        numbers: dict[int, int] = {}
        for voice, number in sorted(shared_s, key=lambda pair: -shared_s[pair]):
            if voice not in numbers and number not in numbers.values():
                numbers[voice] = number
        return numbers

    def _spare_number(self, taken: set[int]) -> int:
        """Once everyone has an id, a new voice gets one that turned out to be nobody's."""
        if self.num_speakers and self._next_number >= self.num_speakers:
            return min(set(range(self._next_number)) - taken)
        return self._new_number()

    def _new_number(self) -> int:
        self._next_number += 1
        return self._next_number - 1

    def _remember(self, samples: list[VoiceSample], numbers: list[int]) -> None:
        """Keep the last sample and the embedded ones. When full, forget brief ones first, and then
        the oldest of whoever has the most.
        """
        kept = [index for index, sample in enumerate(samples[:-1]) if sample.stats]
        if len(kept) >= MAX_SAMPLES:
            kept = [index for index in kept if samples[index].words]
        while len(kept) >= MAX_SAMPLES:
            ((most, _),) = Counter(numbers[index] for index in kept).most_common(1)
            kept.remove(next(index for index in kept if numbers[index] == most))
        self._samples = [samples[index] for index in (*kept, -1)]
        self._numbers = [numbers[index] for index in (*kept, -1)]
