"""Finds names in a turn, and tells calling someone from talking about them."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from . import english as en
from . import sounds
from .sentences import Opening, ends_with, is_request, opening
from .words import Words, first_sentence, last_sentence, split

Use = Literal["called", "mentioned", "unclear"]

_TAKE_A_COMMA = en.LEAD_INS | en.BACKCHANNELS
_REACH = 40
"""Words either side of a name that are read, which keeps a monologue's cost linear."""


@dataclass(frozen=True)
class Match:
    """`words[start:end]` sounds like a name."""

    distance: float
    start: int
    end: int


def uses(words: Words, names: Iterable[str], others: Iterable[str] = ()) -> set[Use]:
    """Return the ways in which one person's `names` occur. `others` are everyone else's."""
    if not (own := list(matches(words, names))):
        return set()
    others = list(others)
    people = frozenset(word.text for name in others for word in split(name))
    found: set[Use | None] = set()
    for match in own:
        rivals = matches(words[match.start : match.end], others)
        rival = min((each.distance for each in rivals), default=float("inf"))
        if match.distance <= rival:
            use = _Mention(words, match, people).use()
            found.add("unclear" if use == "called" and match.distance == rival else use)
    return {use for use in found if use}


def matches(words: Words, names: Iterable[str]) -> Iterator[Match]:
    """Yield the best readings that do not overlap. A name may be split in two: "no va"."""
    candidates = []
    for name in map(split, names):
        spelling = "".join(word.text for word in name)
        for start in range(len(words) if name else 0):
            for end in range(start + 1, min(start + len(name) + 1, len(words)) + 1):
                if (distance := _distance(words[start:end], spelling)) is not None:
                    candidates.append(Match(distance, start, end))
    taken: set[int] = set()
    for match in sorted(candidates, key=lambda match: (match.distance, match.start - match.end)):
        if taken.isdisjoint(span := range(match.start, match.end)):
            taken.update(span)
            yield match


def _distance(span: Words, name: str) -> float | None:
    heard = "".join(word.text for word in span[:-1]) + span[-1].head
    if name in (heard, heard.removesuffix("s")) and heard not in en.EVERYDAY - {name}:
        return 0.0
    everyday = all(word.head in en.EVERYDAY for word in span)
    # Parakeet writes a British "Nova," as "Never,". Lead-ins take a comma anyway.
    if everyday and (len(span) > 1 or span[0].mark != "," or heard in _TAKE_A_COMMA):
        return None
    distance = sounds.distance(heard, name)
    if everyday and distance and distance > sounds.CLOSE:
        return None
    if len(span) > 1 and distance and distance > sounds.SAME and any(w.mark for w in span[:-1]):
        return None
    return distance


class _Mention:
    """One occurrence of a name, with the words around it that show how it is used."""

    def __init__(self, words: Words, match: Match, people: frozenset[str]) -> None:
        self.name = words[match.end - 1]
        self.distance = match.distance
        self.people = people
        earlier = words[max(0, match.start - _REACH) : match.start + 1]
        self.before = last_sentence(earlier)[:-1]
        self.after = words[match.end : match.end + _REACH]
        self.next: Opening = opening(self.after, people)
        self.asks = self.next in ("question", "command")
        self.cased = any(word.capitalised for word in earlier[:-1])

        self.stem = self.before
        """The sentence so far, without the "hey" or "okay, so" that leads up to the name."""
        while size := ends_with(self.stem, en.LEAD_INS):
            self.stem = self.stem[:-size]
        lead_in = self.before[len(self.stem) :]
        self.greeted = bool(lead_in) and lead_in[-1].text in en.GREETINGS
        self.set_off_before = (
            not self.stem
            or self.greeted
            or any(word.mark for word in self.before[len(self.stem) - 1 :])
        )
        self.set_off_after = bool(self.name.mark) or not self.after

    def use(self) -> Use | None:
        """A word that only resembles the name counts if it is plainly called, or not at all."""
        use = self._by_position()
        if self.distance and self.name.text in en.EVERYDAY:
            return use if use == "called" and self.set_off_before and self.asks else None
        if self.distance <= sounds.SAME:
            return use
        if use != "called":
            return None
        punctuated = self.set_off_before and self.set_off_after
        if self.greeted or (self.set_off_before and self.asks):
            return use
        if self.distance <= sounds.CLOSE:
            plain = punctuated or self.asks or (self.set_off_after and is_request(self.before))
        else:
            closed = punctuated or (self.set_off_after and self.before[-1].text in en.CLOSERS)
            plain = closed and (is_request(self.before) or bool(self.before and not self.stem))
        return use if plain else "unclear" if punctuated else None

    def _by_position(self) -> Use | None:
        if self.name.text != self.name.head or self._is_quoted() or self._is_reported():
            return "mentioned"
        if self.name.text in en.EVERYDAY and not (self.set_off_before and self.set_off_after):
            # Someone named Will or Mark is not called by "will it rain" or "mark it done".
            if self.set_off_after and self.name.capitalised:
                return self._closing()
            return "called" if self.set_off_before and self.next == "question" else None
        if self.set_off_before:
            return self._alone() if self.set_off_after else self._opening()
        return self._closing() if self.set_off_after else self._inside()

    def _is_quoted(self) -> bool:
        """As in "you just say, hey Nova, set a timer"."""
        size = ends_with(self.stem, en.QUOTING)
        speaker = [word.text for word in self.stem[:-size]][-2:]
        if not size or not speaker or speaker in (["as", "i"], ["like", "i"]):
            return False
        return self.greeted or (bool(self.after) and not self.name.ends_sentence)

    def _is_reported(self) -> bool:
        """As in "I asked, Nova about it": a recogniser puts a comma at any breath."""
        if not (self.before and self.after) or self.name.ends_sentence:
            return False
        verb = self.before[-1].text
        past = verb in en.TAKE_A_PERSON and (verb.endswith("ed") or verb in en.PAST_TENSES)
        goes_on = self.after[0].text in en.PREPOSITIONS | en.TIMES
        return past and goes_on and not is_request(self.after)

    def _alone(self) -> Use:
        """Between punctuation it is called, unless it is in a list or names a role."""
        runs_on = bool(self.after) and not self.name.ends_sentence
        following = self.after[0].text if runs_on else ""
        previous = self.before[-1].text if self.stem else ""
        if self.stem and following in ("and", "or", "which", "who") and not self._goes_on_asking():
            return "called" if is_request(self.stem) or self._asks_you() else "mentioned"
        if self.asks:
            return "called"
        if runs_on and self.next == "predicate" and not is_request(self.before):
            rest = first_sentence(self.after)
            return "called" if rest[-1].mark == "?" or following == "and" else "mentioned"
        if runs_on and (self._starts_a_list() or self._is_described()):
            return "mentioned"
        introduced = previous in en.ROLES - {"one", "thing", "same", "best"} | {"called", "named"}
        listed = previous in ("and", "or") and not self.stem[-1].ends_sentence
        return "mentioned" if introduced or listed else "called"

    def _opening(self) -> Use | None:
        """With no comma after it: "nova set a timer", or "nova said so"."""
        if self.asks:
            return "called"
        if self.next == "predicate":
            return "mentioned"
        rest = first_sentence(self.after)
        modifies = rest[0].text in en.PREPOSITIONS or (
            opening(rest[1:]) == "predicate" and rest[0].text in en.LEAD_INS - en.ADVERBS
        )
        if self.greeted or (self.next == "remark" and not modifies):
            return "called"
        if rest[0].capitalised:
            return None
        for n, word in enumerate(rest[1:5], start=1):
            if opening(rest[n:]) == "question" or word.head in en.SUBJECTS:
                return "called" if self.next == "remark" or word.head != "i" else "unclear"
            if word.head in en.AUXILIARIES or word.text in en.PAST_TENSES:
                return "mentioned"
        takes_object = len(rest) > 1 and rest[1].text in en.OBJECTS | en.PARTICLES
        is_verb = not rest[0].text.endswith("ing") and rest[0].text not in en.PARTICLES
        return "called" if (takes_object and is_verb) or rest[-1].text == "please" else "unclear"

    def _closing(self) -> Use | None:
        """With no comma before it: "what time is it nova", or "have you tried nova"."""
        if self._is_object():
            return "mentioned"
        if self.cased and not self.name.capitalised and self.before[-1].text not in en.CLOSERS:
            return None
        to_you = any(word.head in ("you", "your") for word in self.before)
        closed = self.before[-1].text in en.CLOSERS or len(self.stem) < len(self.before)
        return "called" if closed or to_you or self.asks or is_request(self.before) else "unclear"

    def _inside(self) -> Use:
        """With no punctuation at all: "before we go nova can you", or "i think nova can"."""
        previous = self.before[-1].text
        for_me = self.next == "command" and [word.text for word in self.after[1:2]] == ["me"]
        completes = previous in en.TAKE_A_PERSON | en.AUXILIARIES
        if (self._asks_you() or for_me) and not completes:
            return "called"
        if self._is_object() or self.next == "predicate":
            return "mentioned"
        if self.asks:
            may_be_past = self.after[0].text in en.PAST_OR_COMMAND and self.stem == self.before
            return "unclear" if may_be_past else "called"
        closed = previous in en.CLOSERS - {"think", "that", "this"} or self.stem != self.before
        thanked = self.before[0].text in ("thanks", "thank")
        return "called" if (closed or thanked) and self.next != "unknown" else "unclear"

    def _asks_you(self) -> bool:
        pairs = itertools.pairwise(self.after[:4])
        return self.asks and any(a.head in en.AUXILIARIES and b.text == "you" for a, b in pairs)

    def _goes_on_asking(self) -> bool:
        asked = first_sentence(self.after)[-1].mark == "?"
        return self.asks and (asked or self.greeted or self.after[0].text == "and")

    def _is_described(self) -> bool:
        """As in "Nova, our note-taker, will send it"."""
        comma = next((n for n, word in enumerate(self.after[:5]) if word.mark), None)
        if comma is None or self.after[comma].ends_sentence:
            return False
        return opening(self.after[comma + 1 :], self.people) == "predicate"

    def _starts_a_list(self) -> bool:
        """As in "Nova, Siri, Alexa, they are all alike"."""
        first = self.after[0]
        is_name = first.capitalised and first.head not in en.EVERYDAY
        sums_up = first.head in ("they", "all") and bool(self.stem)
        return sums_up or (is_name and first.mark == ",")

    def _is_object(self) -> bool:
        """Whether the word before needs the name to complete it."""
        texts = [word.head for word in self.before]
        previous, earlier = texts[-1], texts[-2] if len(texts) > 1 else ""
        if previous in en.CONJUNCTIONS or self.before[-1].text.endswith("'s"):
            return True
        if len(self.stem) < len(self.before) and previous not in ("good", "great", "nice", "no"):
            return False
        if previous in en.PARTICLES:
            # "Turn it off, Nova" has its object already; "turn off Nova" has not.
            moved = texts[-4:-1]
            split_verb = previous not in ("on", "in") or {"turn", "switch", "put"} & set(texts)
            return not (
                (split_verb and en.OBJECTS.intersection(moved) - {"that"}) or earlier == "that"
            )
        if previous == "like" and {"what", "how"} & set(texts) and earlier not in en.SUBJECTS:
            return False
        if previous in en.INTRANSITIVES - en.TAKE_A_PERSON and "you" in texts[-3:]:
            return False
        if previous in en.AUXILIARIES | {"be"}:
            return earlier not in en.POINTERS or not en.QUESTION_WORDS.intersection(texts)
        if previous == "one" and en.OBJECTS.intersection(texts[-3:]):
            return False
        if previous in en.PREPOSITIONS | en.ARTICLES | en.ADJECTIVES:
            return True
        if earlier in en.ARTICLES:
            return previous in en.ROLES - {"name", "one", "reason"}
        after_can_you = earlier == "you" and bool(en.AUXILIARIES.intersection(texts[-3:-2]))
        is_verb = previous in en.COMMANDS or earlier in _BEFORE_A_VERB or after_can_you
        return previous in en.TAKE_A_PERSON or (is_verb and previous not in _NEEDS_NO_OBJECT)


_BEFORE_A_VERB = en.MODALS | {"i", "we", "they", "let", "who", "someone"}
_NEEDS_NO_OBJECT = en.INTRANSITIVES | en.SUBJECTS | en.POINTERS | en.STOPS | {"wondering", "done"}
