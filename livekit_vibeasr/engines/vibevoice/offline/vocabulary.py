"""The offline model's tokens: its chat prompt and its answer."""

from collections.abc import Sequence

from tokenizers import Tokenizer

from ..decoder import AudioItem, Item
from ..spelling import Spelling

_SYSTEM = (
    "You are a helpful assistant that transcribes audio input into text output in JSON format."
)
_TASK = "transcribe it with these keys: Start time, End time, Speaker ID, Content"


class OfflineVocabulary(Spelling):
    """Raises `ValueError` if the tokenizer lacks one of the model's markers."""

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
        """The context is only ever text. The model opens its own turn."""
        task = f"with extra info: {context}\n\nPlease {_TASK}" if context else f"please {_TASK}"
        request = self.spell(f"\nThis is a {duration_s:.2f} seconds audio, {task}")
        speech: tuple[Item, ...] = (self.speech_start, *audio, self._speech_end)
        return (
            *self._turn(self.spell(f"system\n{_SYSTEM}")),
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
