"""Recognises the agent's own words, come back through someone's loudspeaker."""

import difflib
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from ...core.languages import Phrases, language_of
from ...core.text import word_keys
from .policy import Turn

DELAY_S = 1.0
"""The longest time that sound takes from the agent to a loudspeaker and back."""

_MIN_MATCHED = 0.65
_OWN_WORDS = 4
"""This many words in a row that the agent did not say are someone talking over the echo."""


@dataclass
class _AgentSpeech:
    """One reply's text so far, and when it was audible. `end_s` is infinite while it plays."""

    start_s: float
    text: str
    end_s: float = float("inf")


class EchoGuard:
    """Remembers what the agent said lately and when, to compare each turn with it."""

    def __init__(self, names: Iterable[str], language: str | None = None) -> None:
        self._names = Phrases("_".join(_words(name)) for name in names)
        self._language = language
        self._spoken: deque[_AgentSpeech] = deque(maxlen=8)

    def agent_spoke(self, text: str, at_s: float) -> None:
        """Note that the agent is audible, and its reply's text so far."""
        if self._spoken and self._spoken[-1].end_s > at_s:
            self._spoken[-1].text = text
        else:
            self._spoken.append(_AgentSpeech(at_s, text))

    def agent_fell_silent(self, at_s: float) -> None:
        if self._spoken:
            self._spoken[-1].end_s = min(self._spoken[-1].end_s, at_s)

    def is_echo(self, turn: Turn) -> bool:
        heard = _words(turn.text)
        # Stop words and the agent's name get through, even if it has just said them itself.
        urgent = (language_of(heard, self._language).stops, self._names)
        if turn.typed or any(each.at_start(heard) == len(heard) for each in urgent):
            return False
        # A short turn after the agent has stopped is an answer: "Tea or coffee?" "Coffee."
        late_s = DELAY_S if len(heard) >= _OWN_WORDS else 0.0
        during = [
            s for s in self._spoken if s.start_s < turn.end_s and turn.start_s < s.end_s + late_s
        ]
        if not during or turn.end_s > during[-1].end_s + DELAY_S:
            return False
        said = _passage(heard, [word for speech in during for word in _words(speech.text)])
        matched = 0
        for tag, start, end, *_ in difflib.SequenceMatcher(None, heard, said, False).get_opcodes():
            if tag == "equal":
                matched += end - start
            elif end - start >= _OWN_WORDS or any(each.within(heard[start:end]) for each in urgent):
                return False
        return matched >= _MIN_MATCHED * len(heard)


def _words(text: str) -> list[str]:
    return [key.replace("'", "") for key in word_keys(text)]


def _passage(heard: list[str], said: list[str]) -> list[str]:
    """Return the part of `said` most like `heard`. A whole long reply matches too easily."""
    before, at, _ = difflib.SequenceMatcher(None, heard, said, False).find_longest_match()
    return said[max(0, at - 2 * before - 2) : at + 2 * (len(heard) - before) + 2]
