"""The tokens of both models: their prompts, their markers and their text."""

import bisect
import logging
import re
from collections.abc import Sequence

from tokenizers import Tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

from .decoder import AudioItem, Item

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
_OFFLINE_SYSTEM = (
    "You are a helpful assistant that transcribes audio input into text output in JSON format."
)
_OFFLINE_TASK = "transcribe it with these keys: Start time, End time, Speaker ID, Content"
_BYTES = {char: byte for byte, char in bytes_to_unicode().items()}  # type: ignore[no-untyped-call]


class Spelling:
    """Converts between text and tokens, so that text never becomes a special token."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._added = frozenset(tokenizer.get_added_tokens_decoder())
        # The same tokenizer without added tokens: no text can make it write a marker.
        self._plain = Tokenizer(tokenizer.model)
        self._plain.normalizer = tokenizer.normalizer
        self._plain.pre_tokenizer = tokenizer.pre_tokenizer

    def spell(self, text: str) -> tuple[int, ...]:
        return tuple(self._plain.encode(text).ids)

    def to_bytes(self, tokens: Sequence[int]) -> bytes:
        """The UTF-8 of the text tokens, which may begin or end inside a character."""
        # The network has more outputs than the tokenizer has tokens; the spare ones spell nothing.
        pieces = (self._tokenizer.id_to_token(t) or "" for t in tokens if t not in self._added)
        return bytes(_BYTES[char] for piece in pieces for char in piece)

    def _id(self, token: str) -> int:
        found: int | None = self._tokenizer.token_to_id(token)
        if found is None:
            raise ValueError(f"it has no {token}")
        return found


class StreamingVocabulary(Spelling):
    """The streaming model's tokens. Raises `ValueError` if the tokenizer is another model's."""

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
        """The live prompt. Keyterms are plain text on one line, and never special tokens."""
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


class OfflineVocabulary(Spelling):
    """The offline model's tokens. Raises `ValueError` if the tokenizer lacks a marker."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__(tokenizer)
        self.speech_start = self._id("<|object_ref_start|>")
        self.turn_end = self._id("<|im_end|>")
        self.end_of_text = self._id("<|endoftext|>")
        self._speech_end = self._id("<|object_ref_end|>")
        self._turn_start = self._id("<|im_start|>")

    def prompt(
        self, audio: Sequence[AudioItem], duration_s: float, context: str
    ) -> tuple[Item, ...]:
        """The chat prompt, up to the model's turn. `context` never becomes special tokens."""
        please = f"with extra info: {context}\n\nPlease" if context else "please"
        request = self.spell(
            f"\nThis is a {duration_s:.2f} seconds audio, {please} {_OFFLINE_TASK}"
        )
        speech: tuple[Item, ...] = (self.speech_start, *audio, self._speech_end)
        return (
            *self._turn(self.spell(f"system\n{_OFFLINE_SYSTEM}")),
            *self._turn((*self.spell("user\n"), *speech, *request)),
        )

    def answer(self, text: str) -> tuple[int, ...]:
        """The start of the model's own turn, for it to continue."""
        return (self._turn_start, *self.spell(f"assistant\n{text}"))

    def raw_text(self, tokens: Sequence[int]) -> str:
        text: str = self._tokenizer.decode(list(tokens), skip_special_tokens=False)
        return text

    def _turn(self, content: Sequence[Item]) -> tuple[Item, ...]:
        return (self._turn_start, *content, self.turn_end, *self.spell("\n"))


def _prompt_text(context_info: str | None) -> str:
    extra = f" and extra info: {context_info}" if context_info else ""
    return f"{_INSTRUCTION}{extra}\n"
