"""Holds each item that the LLM wrote against the lines it was shown."""

from collections.abc import Iterator, Sequence

from pydantic import BaseModel, ValidationError, field_validator

from ...core.exports import one_line
from ...core.text import SENTENCE_END, find_phrase, tokenize, word_keys
from . import words
from .model import Attendee, Citation, Fault, Item, Line

MAX_CITED = 6
"""Citing every line would vouch for any owner and date, so only those nearest the quote count."""

_CONTEXT_WORDS = 15
_BLANKS = {"none", "null", "n a", "unknown", "unassigned", "unspecified", "not specified", "tbd"}


class Rejected(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class _Claim(BaseModel):
    text: str = ""
    lines: list[int] | int = []
    quote: str | None = None
    owner: str | None = None
    due: str | None = None

    @field_validator("text", "owner", "due")
    @classmethod
    def _can_be_saved(cls, value: str | None) -> str | None:
        """JSON can spell half of a surrogate pair, which no file can hold."""
        return value and value.encode(errors="ignore").decode()


class Checker:
    """Its methods take one entry of the LLM's reply, and raise `Rejected`."""

    def __init__(self, shown: Sequence[Line], attendees: Sequence[Attendee]) -> None:
        self._lines = {line.number: line for line in shown}
        self._attendees = attendees

    def item(self, entry: object) -> Item:
        claim = _parse(entry)
        if not word_keys(claim.text):
            raise Rejected("malformed")
        citation = self.citation(entry)
        cited = [self._lines[number] for number in citation.lines]
        owner, owner_id = self._owner(_stated(claim.owner), cited)
        due = _stated(claim.due)
        if due and not _was_said(word_keys(due), cited):
            raise Rejected("due")
        text = one_line(claim.text)
        return Item(**citation.model_dump(), text=text, owner=owner, owner_id=owner_id, due=due)

    def citation(self, entry: object) -> Citation:
        claim = _parse(entry)
        numbers = sorted({claim.lines} if isinstance(claim.lines, int) else set(claim.lines))
        if not numbers or any(number not in self._lines for number in numbers):
            raise Rejected("lines")
        phrase = word_keys(claim.quote or "")
        if words.is_evidence(phrase):
            for run in _runs([self._lines[number] for number in numbers]):
                if found := _locate(phrase, run):
                    quote, quoted = found
                    nearest = sorted(numbers, key=lambda number: abs(number - quoted[0]))
                    kept = tuple(sorted({*quoted, *nearest[:MAX_CITED]}))
                    return Citation(quote=quote, line=quoted[0], lines=kept)
        raise Rejected("quote")

    def _owner(self, owner: str | None, cited: list[Line]) -> tuple[str | None, str | None]:
        """An owner speaks one of the cited lines or is named in one."""
        if owner is None:
            return None, None
        name = word_keys(owner)
        people = [each for each in self._attendees if word_keys(each.name) == name]
        people = people or self._called(name)
        speakers = {line.speaker_id for line in cited}
        people = [each for each in people if each.id in speakers] or people
        if len(people) == 1:
            person = people[0]
            first_name = word_keys(person.name.split()[0])
            addressed = self._called(first_name) == people and _was_named(first_name, cited)
            if person.id in speakers or addressed or _was_named(name, cited):
                return person.name, person.id
            raise Rejected("owner")
        if not words.has_content(name):  # "We" is nobody.
            return None, None
        if _was_said(name, cited):
            return owner, None
        raise Rejected("owner")

    def _called(self, name: list[str]) -> list[Attendee]:
        return [each for each in self._attendees if find_phrase(name, word_keys(each.name)) == 0]


def _parse(entry: object) -> _Claim:
    try:
        return _Claim.model_validate(entry)
    except ValidationError:
        raise Rejected("malformed") from None


def _stated(value: str | None) -> str | None:
    key = " ".join(word_keys(value or ""))
    return one_line(value) if value and key and key not in _BLANKS else None


def _was_said(phrase: list[str], cited: list[Line]) -> bool:
    return words.has_content(phrase) and any(
        find_phrase(phrase, word_keys(line.text)) is not None for line in cited
    )


def _was_named(name: list[str], cited: list[Line]) -> bool:
    """Where a transcript has capitals, "will" and "mark" name nobody."""
    for line in cited:
        spoken = tokenize(line.text)
        for at, word in enumerate(spoken):
            capital = not line.text[word.start].islower() or line.text.islower()
            if capital and name and [each.key for each in spoken[at : at + len(name)]] == name:
                return True
    return False


def _runs(cited: list[Line]) -> Iterator[list[Line]]:
    """A quote may run on into the next line, but never joins two people or skips a line."""
    run = [cited[0]]
    for line in cited[1:]:
        if (line.number, line.speaker_id) != (run[-1].number + 1, run[-1].speaker_id):
            yield run
            run = []
        run.append(line)
    yield run


def _locate(phrase: list[str], run: list[Line]) -> tuple[str, list[int]] | None:
    """Return the transcript's own wording and its lines.

    The quote is widened to whole sentences, so that it cannot leave out a "not" or an "if".
    """
    spoken = [(line, word) for line in run for word in tokenize(line.text)]
    at = find_phrase(phrase, [word.key for _, word in spoken])
    if at is None:
        return None
    matched = spoken[at : at + len(phrase)]
    lines = list({line.number: line for line, _ in matched}.values())
    pieces = []
    for line in lines:
        own = [word for each, word in matched if each is line]
        pieces.append(_widen(line.text, own[0].start, own[-1].end))
    return " ".join(pieces), [line.number for line in lines]


def _widen(text: str, start: int, end: int) -> str:
    stops = [stop.end() for stop in SENTENCE_END.finditer(text)]
    left = max((stop for stop in stops if stop <= start), default=0)
    right = min((stop for stop in stops if stop >= end), default=len(text))
    before, after = tokenize(text[left:start]), tokenize(text[end:right])
    if len(before) > _CONTEXT_WORDS:
        left += before[-_CONTEXT_WORDS].start
    if len(after) > _CONTEXT_WORDS:
        right = end + after[_CONTEXT_WORDS - 1].end
    return text[left:right].strip()
