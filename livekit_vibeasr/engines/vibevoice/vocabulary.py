"""The streaming model's tokens: its prompt, its markers and its text."""

import bisect
import logging
import re
from collections.abc import Sequence

from tokenizers import Tokenizer

from .spelling import Spelling

logger = logging.getLogger(__name__)

MAX_PROMPT_TOKENS = 4096
"""Half of a live context, so that keyterms always leave room for speech."""

_INSTRUCTION = (
    "You are a helpful assistant that transcribes audio input into text output. "
    "Please transcribe the following audios streamingly with these keys: speaker, content"
)
_MARKERS = re.compile(
    r"<\|(text_chunk_end|object_ref_(start|end)|box_start|speech_(start|end|pad))\|>"
)


class Vocabulary(Spelling):
    """Raises `ValueError` if the tokenizer is not a streaming model's."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__(tokenizer)
        self.speech_start = self._id("<|object_ref_start|>")
        self.speech_end = self._id("<|object_ref_end|>")
        self.chunk_end = self._id("<|text_chunk_end|>")
        self.stop_ids = frozenset({self.chunk_end, self._id("<|endoftext|>")})
        # The offline model's serving tokenizer gives this place to another token. With the wrong
        # id nothing fails, but every chunk after the first is empty.
        if self.chunk_end != self._id("<|file_sep|>") + 1:
            raise ValueError("its <|text_chunk_end|> has the wrong id")

    def prompt(self, keyterms: Sequence[str]) -> tuple[int, ...]:
        """The live prompt, in which a keyterm is only ever text, on the prompt's one line."""
        terms = [" ".join(term.split()) for term in keyterms if term.strip()]

        def encode(count: int) -> tuple[int, ...]:
            return self.spell(_prompt_text(",".join(terms[:count])))

        counts = range(1, len(terms) + 1)
        count = bisect.bisect_right(counts, MAX_PROMPT_TOKENS, key=lambda n: len(encode(n)))
        if count < len(terms):
            logger.warning("Only the first %d of %d keyterms fit the prompt", count, len(terms))
        return encode(count)

    def reference_prompt(self, context_info: str | None) -> tuple[int, ...]:
        """The prompt as Microsoft's code builds it."""
        text = _prompt_text(context_info)
        return tuple(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def reference_text(self, tokens: Sequence[int]) -> str:
        """One chunk's text as Microsoft's code prints it."""
        return _MARKERS.sub("", self._tokenizer.decode(list(tokens), skip_special_tokens=True))


def _prompt_text(context_info: str | None) -> str:
    extra = f" and extra info: {context_info}" if context_info else ""
    return f"{_INSTRUCTION}{extra}\n"
