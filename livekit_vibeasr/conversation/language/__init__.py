"""What the words of a turn show: who is called, and whether the sentence is over."""

from collections.abc import Iterable

from . import english as en
from . import sentences
from .mentions import matches
from .words import split


def sounds_unfinished(text: str, names: Iterable[str]) -> bool:
    """Whether the speaker seems about to go on. `names` are the agent's."""
    words = split(text)
    if sentences.is_backchannel(words):
        return all(word.text in en.HESITATIONS for word in words)
    return only_calls(text, names) or sentences.is_unfinished(words)


def only_calls(text: str, names: Iterable[str]) -> bool:
    words = split(text)
    # "Hey Nova" is followed by a breath, and then the request.
    rest = sentences.after(words, en.GREETINGS | en.HESITATIONS | {"so", "and"})
    return any(m.end - m.start == len(rest) for m in matches(rest[:4], names))
