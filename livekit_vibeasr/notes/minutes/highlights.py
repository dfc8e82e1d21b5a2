"""Finds sentences worded like decisions and commitments, in English and Chinese."""

import re
from collections.abc import Iterable, Iterator

from ...core.text import SENTENCE_END, word_keys
from . import words
from .model import Highlight, Line

_DECISION = re.compile(
    r"\b(?:we(?:'ve| have)?(?: all| just)? (?:decided|agreed?|settled on)"
    r"|(?:it|that)(?:'s| is| was) (?:decided|agreed|settled|approved)|(?:the|our) decision is"
    r"|(?:let's|we'll|we will|we're going to|we are going to)"
    r" (?:go with|go ahead|stick|keep|ship|launch|release|move|use|drop|postpone|cancel|switch)"
    r"|we(?:'re| are) going with)\b|^(?:agreed|decided)\b"
    r"|(?<![没未不再])(?<!没有)(?:[决決]定|敲定|同意)|就这么定|定下来了",
    re.IGNORECASE,
)
_COMMITMENT = re.compile(
    r"\b(?:(?:I|we)(?:'ll| will|'m going to| am going to)"
    r"(?! (?:not|never|see|say|admit|be honest|be right)\b)"
    r"|I can (?:take|do|handle|send|write|own)|leave (?:it|that) (?:to|with) me|action item)\b"
    r"|我们?(?:会|會|来(?!说)|來|负责|負責)|交给我",
    re.IGNORECASE,
)
_QUESTION = re.compile(r"[?？]\W*$|[吗嗎]\W*$")


def find_highlights(lines: Iterable[Line]) -> Iterator[Highlight]:
    for line in lines:
        for sentence in _sentences(line.text):
            plain = sentence.replace("’", "'")
            decided = _DECISION.search(plain)
            if not (decided or _COMMITMENT.search(plain)) or _QUESTION.search(plain):
                continue
            if words.is_evidence(word_keys(plain)):
                yield Highlight(
                    kind="decision" if decided else "commitment",
                    quote=sentence,
                    line=line.number,
                    lines=(line.number,),
                )


def _sentences(text: str) -> Iterator[str]:
    start = 0
    for end in SENTENCE_END.finditer(text):
        yield text[start : end.end()].strip()
        start = end.end()
    yield text[start:].strip()
