"""Tells calling someone from talking about them.

A name that is set off from its sentence is a call, unless something says otherwise. Punctuation
sets it off, and so does the start or the end of a sentence, since punctuation may be missing.
"""

from collections.abc import Collection
from typing import Literal

from .names import CLOSE, SAME, SYLLABIC, NameMatch, find_names
from .wording import Wording

Use = Literal["called", "mentioned", "unclear"]

_REACH = 40
"""Words either side of a name that are read, which keeps a monologue's cost linear."""

_MIN_KNOWN = 0.25
"""With a smaller share of its words in the table, a sentence may be in some other language."""


def uses(wording: Wording, names: Collection[str], others: Collection[str] = ()) -> set[Use]:
    """Return the ways in which one person's `names` occur. `others` are everyone else's."""
    found: set[Use | None] = set()
    for match in find_names(wording, names):
        rivals = find_names(wording[match.start : match.end], others)
        size = match.end - match.start
        rival = min((r.distance for r in rivals if r.end - r.start == size), default=float("inf"))
        if match.distance <= rival:
            use = _Mention(wording, match).use()
            found.add("unclear" if use == "called" and match.distance == rival else use)
    return {use for use in found if use}


class _Mention:
    """One occurrence of a name, in its sentence.

    Attributes:
        before: The sentence up to the name.
        lead_up: The same, or the sentence before if the name has one to itself.
        stem: `before`, without the "hey" or "okay, so" that leads up to the name.
        after: The part of `rest` that is in the name's sentence.
        rest: All that follows the name and any honorific.
        opens: Nothing joins the name to the words before it.
        closes: Nothing joins it to the words after it.
    """

    def __init__(self, wording: Wording, match: NameMatch) -> None:
        self.table = table = wording.table
        self.match = match
        self.name = wording[match.start : match.end]
        nearby = wording[max(0, match.start - _REACH) : match.end + _REACH]
        self.punctuated = any(item.mark for item in nearby.items)
        self.cased = any(item.capitalised for item in nearby.items)

        self.before = wording[max(0, match.start - _REACH) : match.start + 1].split()[-1][:-1]
        self.lead_up = wording[max(0, match.start - _REACH) : match.start].split()[-1]
        self.stem = self.before
        while size := table.lead_ins.at_end(self.stem.words):
            self.stem = self.stem[:-size]
        self.greeted = table.greetings.at_end(self.before.words) > 0
        gap = self.before[max(0, len(self.stem) - 1) :]
        self.opens = not self.stem or any(item.mark for item in gap.items)

        end = match.end
        if not self.name.mark:
            end += table.honorifics.at_start(wording[end : end + _REACH].words)
        mark = wording[end - 1 : end].mark
        self.rest = wording[end : end + _REACH]
        self.after = self.rest[:0] if mark in (".", "?") else self.rest.split()[0]
        self.closes = bool(mark) or not self.rest

    def use(self) -> Use | None:
        """A word that may be something other than the name needs more signs of a call."""
        use, distance = self._by_position(), self.match.distance
        everyday = not self.table.common.strip(self.name.words, endings=False)
        if distance <= SAME and not everyday:
            return use
        if use != "called":
            return use if not distance and self.name.items[0].capitalised else None
        if everyday and distance:
            return self._misheard_as_everyday_word()
        if self.opens and (self.greeted or self._is_followed_by_request()):
            return use
        ends_request = not self.after and self.lead_up.is_request()
        if self.opens and self.closes:
            return use if distance <= CLOSE or ends_request else "unclear"
        if distance > CLOSE:
            return None
        if self.opens:
            # A question mark is too little for an everyday word: "Will it rain?"
            asked = self.table.asking.within(self.after.words) if everyday else self.after.asks()
            return use if asked else "unclear"
        if self._is_followed_by_request():
            return use if self.closes or not distance else "unclear"
        return use if self._is_proper() and (ends_request or not distance) else None

    def _misheard_as_everyday_word(self) -> Use | None:
        """Parakeet writes a British "Nova," as "Never,". But "Now," takes a comma anyway."""
        if self.match.distance > CLOSE or not self.table.lead_ins.strip(self.name.words):
            return None
        if (self.greeted or not self.stem) and self._is_followed_by_request():
            return "called" if len(self.name) == 1 and (self.closes or self.greeted) else "unclear"
        ends_command = self.opens and not self.rest and self.lead_up.opens_request()
        return ("unclear" if self.lead_up.mark == "?" else "called") if ends_command else None

    def _is_followed_by_request(self) -> bool:
        return self.after.opens_request() or (self.closes and self.rest.is_request())

    def _by_position(self) -> Use | None:
        if self.match.inflected or self._is_quoted():
            return "mentioned"
        if not self.opens and self._completes(self.before):
            certain = self.table.before_mention.at_end(self.before.words, endings=False)
            asked = self._is_followed_by_request() or (not certain and self.name.mark == "?")
            return "unclear" if asked else "mentioned"
        if not self.closes and self._is_subject_of(self.after):
            certain = self.table.after_mention.at_start(self.after.words, endings=False)
            polite = self.opens and self.table.asking.within(self.after.split(",")[0].words)
            if (self.greeted and self.after.asks()) or (polite and not certain):
                return "called"
            return "mentioned" if certain and not (self.greeted or self.after.asks()) else "unclear"
        if self.opens:
            called = not self._is_listed() if self.closes else self._opens_a_call()
        elif self.closes and self.cased and self.name.words[0].isascii() and not self._is_proper():
            return None
        else:
            called = self._ends_a_call()
        return "called" if called else "unclear"

    def _is_proper(self) -> bool:
        """Tell "book it Max." from "twelve people max."."""
        return self.name.items[0].capitalised or self.table.last.at_end(self.before.words) > 0

    def _is_quoted(self) -> bool:
        """As in "you just say, hey Nova, set a timer", but not "what did you say, Nova?"."""
        words = self.stem.words
        introduced = self.table.quoting.at_end(words) > self.table.last.at_end(words)
        if introduced and (self.greeted or self.after.is_request()):
            return True
        after, table = self.after.words, self.table
        asked = self.after.mark == "?" or table.asking.at_end(after) > 0
        return self.name.items[0].quoted or (table.quoting_last.within(after) and not asked)

    def _completes(self, before: Wording) -> bool:
        """Whether the words need the name: "ask" and "with" do, but "turn it on" does not."""
        words = before.words
        return self.table.before_mention.at_end(words) > self.table.last.at_end(words)

    def _is_subject_of(self, after: Wording) -> bool:
        """Tell "(Nova) is wrong" from "(Nova) is it late"."""
        table, words = self.table, after.words
        return any(
            table.after_mention.at_start(words, endings)
            > max(table.requests.at_start(words, endings), table.openers.at_start(words))
            for endings in (False, True)
        )

    def _is_listed(self) -> bool:
        """Whether the commas around the name are those of a list or a description."""
        if self.after.is_request():
            return False
        if self.table.roles.at_end(self.stem.words):  # "Our assistant, Nova."
            return True
        if self.stem and not (self.stem.is_request() or self._may_be_command(self.stem)):
            # "The new one, Nova, is faster" or "Siri, Alexa, and Nova."
            joined = not self.before.mark and self._completes(self.before)
            if joined or self._is_subject_of(self.after):
                return True
        aside, *clauses = self.after.split(",")
        if not clauses or len(aside) > 4:
            return False
        # "Nova, Siri, Alexa" or "Nova, our note-taker, will send it."
        is_name = len(aside) == 1 and aside.items[0].capitalised
        described = self._is_subject_of(clauses[0]) and bool(aside.after(self.table.lead_ins))
        return described or (is_name and aside.words[0] not in self.table.common)

    def _opens_a_call(self) -> bool:
        """With no comma after the name, and no sign that it is the subject."""
        table, words = self.table, self.after.words
        if self.greeted or self.after.asks():
            return True
        # "Nova Scotia is far" and "echo chambers are bad" begin with a longer name.
        second = self.after[1:]
        longer = table.after_mention.at_start(second.words, False) and self._is_subject_of(second)
        if self._is_ambiguous():
            # A verb that is listed itself may be a past tense, which needs no word of habit.
            listed = self.punctuated and table.ambiguous.at_start(words, endings=False)
            stated = bool(listed) or table.habits.within(words)
            return not stated and (self.after.opens_request() or not longer)
        if self.after.opens_request():
            return True
        if self.stem and self._completes(self.stem):  # "I asked, Nova last week."
            return False
        if table.openers.at_start(words):
            return True
        known = sum(word in table.common.words for word in words) / len(words)
        in_its_language = known >= _MIN_KNOWN or len(words) <= 2 or bool(SYLLABIC.match(words[0]))
        stated = table.conclusions.within(words) or table.habits.within(words)
        # Parakeet may start a sentence with no full stop before it: "Nova Copy the team."
        proper = self.after.items[0].capitalised and not table.openers.at_start(second.words)
        return in_its_language and not (longer or stated or proper)

    def _is_ambiguous(self) -> bool:
        table, words = self.table, self.after.words
        return table.ambiguous.at_start(words) >= max(1, table.requests.at_start(words))

    def _ends_a_call(self) -> bool:
        """With no comma before the name, and no sign that it is an object."""
        table, words = self.table, self.before.words
        plain_request = self.after.opens_request() and (self.closes or not self._is_ambiguous())
        if plain_request or (self.closes and self.after.asks()):
            return True
        complete = table.last.at_end(words) > 0 or len(self.stem) < len(self.before)
        if not self.closes:
            return complete and self.after.asks()
        verb = self.before.after(table.lead_ins)
        needs_object = len(verb) == 1 and not table.stops.at_end(words)  # "Restart Nova."
        asked = self.before.is_request() or self.name.mark == "?"
        told = not self.after and self._may_be_command(verb)
        return complete or ((asked or told) and not needs_object)

    def _may_be_command(self, clause: Wording) -> bool:
        """No table lists every verb, so a lone clause with no sign of a statement may be one."""
        table, words = self.table, clause.words
        if len(clause) < 3 or len(clause.split(",")) > 1 or words[0] in table.common:
            return False
        return not (table.conclusions.within(words) or table.after_mention.within(words[1:]))
