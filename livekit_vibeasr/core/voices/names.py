"""Enrolled people, and which of a meeting's voices are theirs."""

import logging
import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..protocol import VoiceCalibration
from .embeddings import EmbeddingStats, compare, pool

logger = logging.getLogger(__name__)

MAX_NAME_CHARS = 100
MIN_ENROLMENT_S = 3.0

_MAX_STRAY_SHARE = 0.25


@dataclass(frozen=True)
class Voiceprint:
    """An enrolled person: the mean embedding of `duration_s` of their speech."""

    name: str
    encoder: str
    embedding: tuple[float, ...]
    duration_s: float

    def __post_init__(self) -> None:
        check_name(self.name)
        has_direction = 0 < math.hypot(*self.embedding) < math.inf
        if not (MIN_ENROLMENT_S <= self.duration_s < math.inf and has_direction):
            raise ValueError(f"a voiceprint is the embedding of {MIN_ENROLMENT_S:g} s or more")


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
    embedding = tuple(main.direction.astype(float).round(4).tolist())
    return Voiceprint(name, encoder, embedding, main.duration_s)


def usable_voiceprints(enrolled: Sequence[Voiceprint], encoder: str) -> list[Voiceprint]:
    """Return those that `encoder` made, and say what to do about the others."""
    if others := [person for person in enrolled if person.encoder != encoder]:
        logger.warning(
            "%s cannot be named: enrolled with the voice encoder %s, but the server runs %s. "
            "Enrol them again with `vibeasr voices add NAME FILE --replace`, "
            "or start the server with their encoder as --voice-model",
            ", ".join(person.name for person in others),
            " and ".join(sorted({person.encoder for person in others})),
            encoder,
        )
    return [person for person in enrolled if person.encoder == encoder]


def match_names(
    voices: Mapping[int, EmbeddingStats],
    enrolled: Sequence[Voiceprint],
    calibration: VoiceCalibration,
    before: Mapping[int, str],
) -> dict[int, str]:
    """Give each name to at most one voice, best match first, favouring its last holder."""
    pairs = []
    for person in enrolled:
        stats = EmbeddingStats.of(person.embedding, person.duration_s, calibration)
        for number, voice in voices.items():
            if np.shape(voice.total) == np.shape(stats.total):
                similarity, spread = (matrix.item() for matrix in compare([voice], [stats]))
                doubt = spread * (0.5 if before.get(number) == person.name else 1.0)
                pairs.append((similarity - doubt, number, person.name))
    names: dict[int, str] = {}
    for similarity, number, name in sorted(pairs, reverse=True):
        if similarity >= calibration.same_name and not (number in names or name in names.values()):
            names[number] = name
    return names
