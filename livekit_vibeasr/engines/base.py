"""What the server needs from a speech model."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

from ..core.audio import Waveform
from ..core.protocol import ModelInfo, Open, Segment, VoiceCalibration


class Priority(IntEnum):
    """Lower goes first. Preflights and committed windows count as finals."""

    FINAL = 0
    INTERIM = 1
    OFFLINE = 2


class ModelError(Exception):
    """A model cannot be loaded. The message is one line, with the cause and the remedy."""


class InterimDropped(Exception):
    """An interim gave way to more urgent work."""


@dataclass(frozen=True)
class Vitals:
    """How the server tells a slow engine from one that has stopped.

    Attributes:
        steps: Changes whenever work advances, also within one long request.
        failure: Why the engine will never answer again. It holds no transcript text.
    """

    steps: int = 0
    failure: str | None = None


@dataclass(frozen=True)
class Capacity:
    """What an engine knows of its limits. The server measures how many talkers they allow.

    Attributes:
        requests: How many it works on at once. Further ones would only wait.
        contexts: How many streams can keep a full context in its KV cache, if that is bounded.
    """

    requests: int = 1
    contexts: int | None = None


@dataclass
class Counters:
    """Totals over an engine's streams. Tails that were never committed do not count."""

    context_restarts: int = 0
    loops_cut: int = 0


@dataclass(frozen=True)
class Decoded:
    """The text of the first `num_samples` of some audio, timed from its first sample."""

    segments: tuple[Segment, ...]
    num_samples: int

    def checked_length(self, window: Waveform) -> int:
        """Return how much of a window was committed. None of it would make its caller loop."""
        if not 0 < self.num_samples <= len(window):
            raise RuntimeError(f"the engine committed {self.num_samples} samples of {len(window)}")
        return self.num_samples


class Recognizer(Protocol):
    """One stream's decoding state.

    The server holds the utterance's pending audio. Whenever that reaches `window_samples` it
    calls `commit_window` and drops what was covered. The rest is the tail, on which it may call
    `decode_tail` any number of times. That changes no later result, even when it is cancelled.
    Calls never overlap.
    """

    @property
    def window_samples(self) -> int: ...

    def set_keyterms(self, keyterms: Sequence[str]) -> None: ...

    async def commit_window(self, window: Waveform) -> Decoded:
        """Decode the start of a full window for good."""

    async def decode_tail(self, tail: Waveform, priority: Priority) -> Decoded:
        """Decode the tail, which is never empty, as if the utterance ended with it."""

    def finish(self) -> None:
        """End the utterance with the latest `decode_tail`, which covered its whole tail."""

    def close(self) -> None: ...


class Engine(Protocol):
    """A loaded model, shared by every stream."""

    @property
    def info(self) -> ModelInfo: ...

    @property
    def interim_rest(self) -> float:
        """After an interim, a stream waits this many times its cost before the next."""

    @property
    def capacity(self) -> Capacity: ...

    @property
    def vitals(self) -> Vitals: ...

    @property
    def counters(self) -> Counters: ...

    def open(self, options: Open) -> Recognizer: ...

    async def aclose(self) -> None: ...


@dataclass(frozen=True)
class OfflineResult:
    """A whole recording's words, in order of start, and the samples that the model failed on."""

    segments: tuple[Segment, ...]
    unfinished: tuple[range, ...] = ()


class OfflineEngine(Protocol):
    """A loaded model that reads a whole recording at once."""

    @property
    def name(self) -> str: ...

    @property
    def vitals(self) -> Vitals: ...

    async def transcribe(self, audio: Waveform, context: str) -> OfflineResult:
        """Decode audio that is never empty. `context` is free text: names, terms, an agenda.

        Calls may overlap, and cancelling one stops its work.
        """

    async def aclose(self) -> None: ...


class SpeakerEmbedder(Protocol):
    """Adds voice embeddings to the segments of a shared microphone."""

    @property
    def name(self) -> str:
        """Embeddings can be compared only when they come from the same name."""

    @property
    def calibration(self) -> VoiceCalibration: ...

    async def annotate(
        self, segments: Sequence[Segment], audio: Waveform, priority: Priority
    ) -> Sequence[Segment]:
        """Split the segments wherever the speaker may change, and embed each piece.

        Times count from the first sample of `audio`. The joined text stays the same.
        """
