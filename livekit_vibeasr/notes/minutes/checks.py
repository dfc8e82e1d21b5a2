"""Holds each note that the LLM wrote against the lines it was shown.

A slip is repaired, and an owner or a date without support is left blank. Only a note whose quote
nobody said is rejected.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import AliasChoices, BaseModel, Field, ValidationError, field_validator

from ...core.exports import one_line
from ...core.text import SENTENCE_END, TextToken, find_phrase, tokenize, word_keys
from ...core.transcript import EVERYONE
from . import words
from .model import Attendee, Citation, Fault, Item, Line, Owner

MAX_CITED = 6
"""Citing every line would vouch for any owner and date, so only those nearest the quote count."""

_NEIGHBOURS = 2
"""How many lines on either side of a cited one may hold its quote, owner or date."""

_DISTINCTIVE_WORDS = 6
"""A quote this long does not match by chance, so it counts wherever it was said."""

_CONTEXT_WORDS = 15
_LINES = r"(?:(?:at|on|in|from|see) )?(?:lines?|rows?|L)[ .:#]*\d+(?: ?(?:[-–—,&]|to|and) ?\d+)*"
_REFERENCE = re.compile(rf"(?i)[(\[] ?{_LINES} ?[)\]]|^\W*{_LINES} ?[:,–—-]|^\W*\[\d[\d ,–-]*\]")
"""Small models put the place into the quote, as in "(At line 176-181) we ship on Friday"."""
_BLANKS = {"none", "null", "n a", "unknown", "unassigned", "unspecified", "not specified", "tbd"}
_BETWEEN_NAMES = re.compile(r"\s*[,;&/、，]\s*(?:and )?|\s+and\s+")
_EVERYONE = re.compile(
    r"(?i)\b(?:every(?:one|body)|all|each|both|you guys|alle|jeder?|tous|chacun|tout le monde|tutti"
    r"|ognuno|tod[oa]s|cada|все|всем|каждый)\b|大家|所有人|每个人|各位|全員|皆|みんな|모두|여러분"
)
_THE_TEAM = re.compile(r"(?i)(?:the )?(?:whole |entire )?(?:team|group)(?: members)?|all \w+")


class Rejected(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class _Claim(BaseModel):
    """An entry of a reply, in any of the shapes that a model without a schema gives it."""

    text: str = ""
    lines: list[int] = Field([], validation_alias=AliasChoices("lines", "line"))
    quote: str = ""
    owners: list[str] = Field([], validation_alias=AliasChoices("owners", "owner"))
    due: str = ""

    @field_validator("lines", mode="before")
    @classmethod
    def _as_numbers(cls, value: Any) -> list[str]:
        return re.findall(r"\d{1,9}", str(value))

    @field_validator("owners", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> list[str]:
        return list(map(clean_text, value if isinstance(value, list) else [value]))

    @field_validator("text", "quote", "due", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> str:
        return clean_text(value)


class _Spoken(NamedTuple):
    line: Line
    word: TextToken


class Checker:
    """Turns the entries of a reply into items, using only the lines that the request showed."""

    def __init__(self, shown: Sequence[Line], attendees: Sequence[Attendee]) -> None:
        self._shown = shown
        self._row_of = {line.number: row for row, line in enumerate(shown)}
        self._attendees = attendees
        self._runs = [(run, [each.word.key for each in run]) for run in _runs(shown)]

    def item(self, entry: object) -> Item:
        """Raises `Rejected` if the entry has no text, or no quote that was said."""
        try:
            claim = _Claim.model_validate(entry)
        except ValidationError:
            raise Rejected("malformed") from None
        if not word_keys(claim.text):
            raise Rejected("malformed")
        try:
            citation = self._citation(claim)
        except Rejected:
            citation = self._citation(_without_reference(claim))
        cited = [self._shown[self._row_of[number]] for number in citation.lines]
        names = [name for each in claim.owners if _is_stated(each) for name in self._split(each)]
        owners = dict.fromkeys(filter(None, (self._owner(name, cited) for name in names)))
        has_due = _is_stated(claim.due) and _has_words(word_keys(claim.due), self._around(cited))
        due = claim.due if has_due else None
        return Item(**citation.model_dump(), text=claim.text, owners=tuple(owners), due=due)

    def _citation(self, claim: _Claim) -> Citation:
        numbers = {number for number in claim.lines if number in self._row_of}

        def rows_away(match: list[_Spoken]) -> int:
            rows = {self._row_of[each.line.number] for each in match}
            distances = (abs(row - self._row_of[number]) for row in rows for number in numbers)
            return min(distances, default=len(self._shown) + _NEIGHBOURS)

        phrase = _fluent(tokenize(claim.quote))
        match = min(self._matches([word.key for word in phrase]), key=rows_away, default=None)
        if match and rows_away(match) > _NEIGHBOURS:
            if len(phrase) >= _DISTINCTIVE_WORDS:
                numbers = set()  # They are wrong, so they vouch for nothing.
            else:
                match = None
        if not match:
            raise Rejected("quote" if numbers or not claim.lines else "lines")
        quoted = list(dict.fromkeys(each.line.number for each in match))
        nearest = sorted(numbers, key=lambda number: abs(number - quoted[0]))[:MAX_CITED]
        lines = tuple(sorted({*quoted, *nearest}))
        return Citation(quote=_wording(match), line=quoted[0], lines=lines)

    def _matches(self, phrase: list[str]) -> Iterator[list[_Spoken]]:
        if words.is_evidence(phrase):
            for run, keys in self._runs:
                for at, key in enumerate(keys):
                    if key == phrase[0] and (end := _end_of(phrase, keys, at)):
                        yield run[at:end]

    def _around(self, cited: list[Line]) -> list[Line]:
        rows = [self._row_of[line.number] for line in cited]
        spans = (self._shown[max(0, row - _NEIGHBOURS) : row + _NEIGHBOURS + 1] for row in rows)
        return [line for span in spans for line in span]

    def _split(self, owner: str) -> list[str]:
        """An attendee can be called "Sales and Support"."""
        return [owner] if self._called(word_keys(owner)) else _BETWEEN_NAMES.split(owner)

    def _owner(self, owner: str, cited: list[Line]) -> Owner | None:
        """An owner speaks a cited line, says yes to one, or is named in or beside one."""
        name, around = word_keys(owner), self._around(cited)
        people = [each for each in self._attendees if word_keys(each.name) == name]
        people = people or self._called(name)
        speakers = {line.speaker_id for line in [*cited, *self._assents(cited)]}
        people = [each for each in people if each.id in speakers] or people
        if len(people) == 1:
            person = people[0]
            first_name = word_keys(person.name.split()[0])
            addressed = self._called(first_name) == people and _was_named(first_name, around)
            if person.id in speakers or addressed or _was_named(name, around):
                return Owner(name=person.name, id=person.id)
        elif _EVERYONE.fullmatch(owner) or _THE_TEAM.fullmatch(owner):
            if any(_EVERYONE.search(line.text) for line in around):
                return Owner(name=EVERYONE.name, id=EVERYONE.id)
        elif words.has_content(name) and any(_contains(line, name) for line in around):
            return Owner(name=owner)
        return None

    def _assents(self, cited: list[Line]) -> Iterator[Line]:
        for line in cited:
            for reply in self._shown[self._row_of[line.number] + 1 :][:1]:
                if words.is_backchannel(word_keys(reply.text)):
                    yield reply

    def _called(self, name: list[str]) -> list[Attendee]:
        return [each for each in self._attendees if find_phrase(name, word_keys(each.name)) == 0]


def clean_text(value: object) -> str:
    """JSON can spell half of a surrogate pair, which no file can hold."""
    return one_line(value.encode(errors="ignore").decode()) if isinstance(value, str) else ""


def _without_reference(claim: _Claim) -> _Claim:
    """Move any line numbers from the quote to the lines. Of a range, only the ends are cited."""
    numbers = re.findall(r"\d{1,9}", " ".join(_REFERENCE.findall(claim.quote)))
    lines = [*claim.lines, *map(int, numbers)]
    return claim.model_copy(update={"quote": _REFERENCE.sub(" ", claim.quote), "lines": lines})


def _is_stated(value: str) -> bool:
    return " ".join(word_keys(value)) not in {"", *_BLANKS}


def _bare(key: str) -> str:
    """Whoever says "Eva's going to" or "Ben'll" has named them."""
    return re.sub("'(?:s|ll|d)$", "", key)


def _contains(line: Line, phrase: list[str]) -> bool:
    return find_phrase(phrase, [*map(_bare, word_keys(line.text))]) is not None


def _has_words(due: list[str], lines: list[Line]) -> bool:
    """The words may be apart, as when "the end of the month" is corrected to "June"."""
    spoken = {key for line in lines for key in word_keys(line.text)}
    return words.has_content(due) and words.content_of(due) <= spoken


def _was_named(name: list[str], lines: list[Line]) -> bool:
    """Where a transcript has capitals, "will" and "mark" name nobody."""
    for line in lines:
        spoken = tokenize(line.text)
        for at, word in enumerate(spoken):
            capital = not line.text[word.start].islower() or line.text.islower()
            if capital and name and [_bare(e.key) for e in spoken[at : at + len(name)]] == name:
                return True
    return False


def _fluent(spoken: list[TextToken]) -> list[TextToken]:
    """Overlook "um", stutters and "a" for "an", which a model tidies when it quotes."""
    kept: list[TextToken] = []
    for word in spoken:
        is_stutter = kept and kept[-1].key == word.key and word.key.isalpha()
        if not (is_stutter or word.key in words.HESITATIONS):
            kept.append(word._replace(key="a") if word.key == "an" else word)
    return kept


def _end_of(phrase: list[str], keys: list[str], at: int) -> int | None:
    """Where the phrase ends if it starts `at`. It may skip a false start: "the Eur the World"."""
    for index, key in enumerate(phrase):
        if index and keys[at : at + 1] != [key] and keys[at + 1 : at + 3] == [keys[at - 1], key]:
            at += 2
        if keys[at : at + 1] != [key]:
            return None
        at += 1
    return at


def _runs(shown: Sequence[Line]) -> Iterator[list[_Spoken]]:
    """A quote may run on into its speaker's next line, past nothing but a listener's "mm-hmm"."""
    run: list[_Spoken] = []
    for line in shown:
        spoken = tokenize(line.text)
        if run and run[-1].line.speaker_id != line.speaker_id:
            if words.is_backchannel([word.key for word in spoken]):
                continue
            yield run
            run = []
        run += [_Spoken(line, word) for word in _fluent(spoken)]
    yield run


def _wording(match: list[_Spoken]) -> str:
    """Return the transcript's own text, in whole sentences, so that no "not" or "if" is lost."""
    pieces = []
    for line in {each.line.number: each.line for each in match}.values():
        own = [each.word for each in match if each.line is line]
        pieces.append(_widen(line.text, own[0].start, own[-1].end))
    return " ".join(pieces)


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
