"""The interleaved sequence: a prompt, then each window's audio followed by its text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...core.audio import Waveform
from ..base import Priority
from .decoder import DecoderSession, Item, Request
from .encoder import Encoder
from .vocabulary import Vocabulary

MAX_CHUNK_TOKENS = 256
MARKERS_PER_WINDOW = 3


@dataclass(frozen=True)
class Chunk:
    """The model's answer to `question`, which is the whole sequence up to the end of a window."""

    question: tuple[Item, ...]
    tokens: tuple[int, ...]


class Sequencer:
    """Extends one stream's sequences, a window at a time. The caller keeps the history."""

    def __init__(self, vocabulary: Vocabulary, encoder: Encoder, session: DecoderSession) -> None:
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
        request = Request(question, self.vocabulary.stop_ids, max_tokens, priority, until)
        return Chunk(question, await self._session.generate(request))

    def history_after(self, chunk: Chunk) -> tuple[Item, ...]:
        """The chunk-end token follows whatever stopped the text. End-of-text is never fed."""
        return (*chunk.question, *chunk.tokens, self.vocabulary.chunk_end)

    def release(self) -> None:
        self._session.release()
