"""Goes between text and tokens, keeping text apart from markers."""

from collections.abc import Sequence

from tokenizers import Tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

_BYTES = {char: byte for byte, char in bytes_to_unicode().items()}  # type: ignore[no-untyped-call]


class Spelling:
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
