"""Enrolled people, and which of a meeting's voices are theirs."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from .embeddings import EmbeddingStats, pool

MAX_NAME_CHARS = 100
MIN_ENROLMENT_S = 3.0

_MAX_STRAY_SHARE = 0.25
_SIMILARITY = 0.92
"""A wrong name is worse than none. The closest of 230 pairs of strangers reached 0.91."""


@dataclass(frozen=True)
class Voiceprint:
    """An enrolled person: the mean embedding of `duration_s` of their speech."""

    name: str
    encoder: str
    embedding: tuple[float, ...]
    duration_s: float

    def __post_init__(self) -> None:
        check_name(self.name)
        if not (MIN_ENROLMENT_S <= self.duration_s < float("inf") and self.stats):
            raise ValueError(f"a voiceprint is the embedding of {MIN_ENROLMENT_S:g} s or more")

    @property
    def stats(self) -> EmbeddingStats:
        return EmbeddingStats.of(self.embedding, self.duration_s)


def check_name(name: str) -> None:
    if not name.strip() or len(name) > MAX_NAME_CHARS or _has_controls(name):
        raise ValueError(f"a name is one line of 1 to {MAX_NAME_CHARS} characters")


def _has_controls(name: str) -> bool:
    return any(unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") for char in name)


def make_voiceprint(name: str, encoder: str, voices: Iterable[EmbeddingStats]) -> Voiceprint:
    """Enrol the one person in a recording, given all the voices heard in it."""
    *others, main = sorted([EmbeddingStats(), *voices], key=lambda voice: voice.duration_s)
    if main.duration_s < MIN_ENROLMENT_S:
        raise ValueError(
            f"the recording has {main.duration_s:.1f} s of speech: "
            f"enrolling needs at least {MIN_ENROLMENT_S:g} s, and 10 s is better"
        )
    if pool(others).duration_s > _MAX_STRAY_SHARE * main.duration_s:
        raise ValueError("the recording has more than one voice: record that person alone")
    return Voiceprint(name, encoder, tuple(main.direction.round(4).tolist()), main.duration_s)


def match_names(
    voices: Mapping[int, EmbeddingStats],
    enrolled: Sequence[tuple[str, EmbeddingStats]],
    before: Mapping[int, str],
) -> dict[int, str]:
    """Give each name to at most one voice, best match first, favouring its last holder."""
    pairs = []
    for number, voice in voices.items():
        for name, person in enrolled if voice else ():
            doubt = voice.spread(person) * (0.5 if before.get(number) == name else 1.0)
            pairs.append((voice.similarity(person) - doubt, number, name))
    names: dict[int, str] = {}
    for similarity, number, name in sorted(pairs, reverse=True):
        if similarity >= _SIMILARITY and number not in names and name not in names.values():
            names[number] = name
    return names
