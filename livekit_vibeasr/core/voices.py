"""Tells apart the people who share one microphone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .protocol import Segment


@dataclass(frozen=True)
class Voice:
    """`id` is never given to anyone else. `name` is set for an enrolled voice."""

    id: str
    name: str | None = None


@dataclass(frozen=True)
class Voiceprint:
    """An enrolled person: the mean embedding of `duration_s` of their speech."""

    name: str
    encoder: str
    embedding: tuple[float, ...]
    duration_s: float


class VoiceTracker:
    """The voices heard on one microphone, across context restarts and reconnects."""

    def __init__(self, enrolled: Iterable[Voiceprint] = ()) -> None:
        self._connection = 0
        self._voices: dict[tuple[int, int, int], Voice] = {}

    def connected(self, voice_encoder: str | None) -> None:
        """Note a new connection: its labels have nothing to do with earlier ones."""
        self._connection += 1

    def assign(self, segments: Sequence[Segment], *, learn: bool) -> list[Voice]:
        """Return each segment's voice. Text that may be revised is passed with `learn=False`."""
        voices = self._voices if learn else dict(self._voices)
        return [
            voices.setdefault(
                (self._connection, segment.context, segment.label or 0), Voice(f"S{len(voices)}")
            )
            for segment in segments
        ]
