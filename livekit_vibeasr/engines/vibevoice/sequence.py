"""The interleaved sequence: a prompt, then each window's audio followed by its text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.audio import Waveform
from ..base import Priority
from .decoder import DecodeRequest, DecoderSession, Item
from .encoder import WindowEncoder
from .vocabulary import StreamingVocabulary

MAX_CHUNK_TOKENS = 256
MARKERS_PER_WINDOW = 3


@dataclass(frozen=True)
class Geometry:
    """How audio is cut into windows.

    A window is a chunk and then a lookahead. Its text covers only the chunk, and the next window
    starts with the lookahead.
    """

    frame_samples: int
    chunk_frames: int
    lookahead_frames: int

    @property
    def window_frames(self) -> int:
        return self.chunk_frames + self.lookahead_frames

    @property
    def chunk_samples(self) -> int:
        return self.chunk_frames * self.frame_samples

    @property
    def window_samples(self) -> int:
        return self.window_frames * self.frame_samples

    def windows(self, audio: Waveform) -> Iterator[tuple[range, Waveform]]:
        """Yield each zero-padded window, after the samples of `audio` that its text covers."""
        for start in range(0, len(audio), self.chunk_samples):
            window = audio[start : start + self.window_samples]
            covered = range(start, min(start + self.chunk_samples, len(audio)))
            yield covered, np.pad(window, (0, self.window_samples - len(window)))


@dataclass(frozen=True)
class Chunk:
    """The model's answer to `question`, which is the whole sequence up to the end of a window."""

    question: tuple[Item, ...]
    tokens: tuple[int, ...]


class Sequencer:
    """Extends one stream's sequences, a window at a time. The caller keeps the history."""

    def __init__(
        self, vocabulary: StreamingVocabulary, encoder: WindowEncoder, session: DecoderSession
    ) -> None:
        self.vocabulary = vocabulary
        self._encoder = encoder
        self._session = session

    async def read(
        self,
        history: tuple[Item, ...],
        window: Waveform,
        priority: Priority,
        *,
        max_tokens: int = MAX_CHUNK_TOKENS,
        until: Callable[[Sequence[int]], object] | None = None,
    ) -> Chunk:
        audio = await self._encoder.encode(window, priority)
        question = (*history, self.vocabulary.speech_start, audio, self.vocabulary.speech_end)
        request = DecodeRequest(question, self.vocabulary.stop_ids, max_tokens, priority, until)
        return Chunk(question, await self._session.generate(request))

    def history_after(self, chunk: Chunk) -> tuple[Item, ...]:
        """The text is always followed by the chunk-end token, even if end-of-text stopped it."""
        return (*chunk.question, *chunk.tokens, self.vocabulary.chunk_end)

    def release(self) -> None:
        self._session.release()
