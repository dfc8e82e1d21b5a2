"""Knows which of one meeting's lines, sound and words are a person's."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from ...core.text import loose_keys, word_keys
from ...core.transcript import Span, Spans, Utterance
from ..composition import live_transcript, present_minutes, read_folder
from ..minutes.corrections import correct_lines, is_participant, microphone_of
from ..minutes.editing import utterances_of
from ..store.erased import erase_in_text, record_of
from ..store.folder import MeetingFolder
from ..store.journal import parse_record
from ..store.schema import Attendance, Record
from .naming import forms_of, ordinary_words, split_names

_ECHO_LAG_S = 0.5


class ErasedPerson:
    """One person in an open meeting. A line is theirs if it is so after the corrections.

    Args:
        ids: Their speaker ids. Any other speaker who was given the same name is them too.

    Attributes:
        records: The journal's readable lines, each with its record if the type is known.
        own: The identities whose microphones only they spoke into.
        shared: The identities whose microphones they shared.
        anonymous: The id for what must stay of their identity, such as a gap.
        namesakes: Parts of their name that stay, because someone else has them.
        also_words: Parts of their name that stay where they read as ordinary words.
    """

    def __init__(self, meeting: MeetingFolder, ids: Collection[str]) -> None:
        self.found = found = read_folder(meeting)
        self.state = meeting.read_state()
        self.minutes = minutes = present_minutes(meeting, found)
        self.transcript = found.transcript or live_transcript(found.journal)
        self.spoken = [*self.transcript.kept, *self.transcript.redone]
        self.records = list(_records_of(meeting))
        called = {each.name for each in minutes.attendees if each.id in ids}
        self.ids = {*ids, *(each.id for each in minutes.attendees if each.name in called)}
        everyone = {*(e.speaker.id for e in self.spoken), *(e.id for e in minutes.attendees)}
        microphones = set(map(microphone_of, self.ids))
        self.shared = microphones.intersection(map(microphone_of, everyone - self.ids))
        self.own = microphones - self.shared
        self.anonymous = f"(erased {len(found.journal.erased) + 1})"
        self._with_echo = {e.identity for e in found.journal.takes if e.cleaned} - microphones
        self._word_times: dict[tuple[str, ...], list[float]] = defaultdict(list)
        for line in utterances_of(minutes):
            for word in line.words if self.has_id(line.speaker.id) else ():
                self._word_times[tuple(word_keys(word.text))].append(word.start_s)
        names, self.namesakes = self._find_names()
        self.also_words = ordinary_words(names, (e.text for e in minutes.lines if not e.typed))
        self.names = record_of(map(loose_keys, names), map(loose_keys, self.also_words))

    def has_id(self, id: str) -> bool:
        return id in self.ids or microphone_of(id) in self.own

    def said(self, line: Utterance) -> bool:
        """Whether a line is theirs, or is their echo, which was taken for someone else's speech.

        It is echo if its microphone had some, and they said most of its words at the same moment.
        One word, such as "yeah", is often said in unison.
        """
        if self.has_id(line.speaker.id):
            return True
        if microphone_of(line.speaker.id) not in self._with_echo:
            return False
        copied = sum(
            any(abs(at_s - word.start_s) < _ECHO_LAG_S for at_s in self._times_of(word.text))
            for word in line.words
        )
        return copied > max(1, len(line.words) / 2)

    def anonymous_id(self, id: str) -> str:
        return self.anonymous if microphone_of(id) in self.own else id

    def erase(self, text: str) -> str:
        """Return the text without their name."""
        return erase_in_text(self.names, text)

    def erase_in(self, value: Any) -> Any:
        """Erase the name wherever it is in a JSON value."""
        if isinstance(value, dict):
            return {self.erase(key): self.erase_in(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.erase_in, value))
        return self.erase(value) if isinstance(value, str) else value

    def others(self, lines: Sequence[Utterance]) -> list[Utterance]:
        """Return what is not theirs, still under the speakers that the model gave it."""
        return [line for line, is_theirs in self._attributed(lines) if not is_theirs]

    @cached_property
    def speech(self) -> dict[str, list[Span]]:
        """When they spoke, by the identity of the microphone."""
        spans = defaultdict(list)
        for line, is_theirs in self._attributed(self.spoken):
            if is_theirs:
                spans[line.speaker.identity].append(line.span)
        if self.found.transcript is None:
            for gap in self.transcript.gaps:
                if gap.speaker.identity in self.own:
                    spans[gap.speaker.identity].append(gap.span)
            # Minutes from a pass that left no final.json may have found more on a microphone.
            for each in self.minutes.lines:
                if each.speaker_id in self.ids and not each.typed:
                    spans[microphone_of(each.speaker_id)].append(Span(each.start_s, each.end_s))
        return dict(spans)

    @cached_property
    def others_live(self) -> list[Utterance]:
        """The journal's lines that stay.

        One from while they spoke may hold their words, as echo or under the wrong voice. It stays
        only if the pass confirmed its words as someone else's.
        """
        live = [e.to_utterance("") for _, e in self.records if e and e.type == "said"]
        theirs = Spans(span for spans in self.speech.values() for span in spans)
        final = self.others(self.spoken)

        def is_confirmed(line: Utterance) -> bool:
            words = {
                key
                for each in final
                if each.start_s <= line.end_s and line.start_s <= each.end_s
                if each.speaker.identity == line.speaker.identity
                for key in word_keys(each.text)
            }
            return words.issuperset(word_keys(line.text))

        return [e for e in self.others(live) if not theirs.within(*e.span) or is_confirmed(e)]

    def _times_of(self, word: str) -> list[float]:
        return self._word_times.get(tuple(word_keys(word)), [])

    def _attributed(self, lines: Sequence[Utterance]) -> Iterator[tuple[Utterance, bool]]:
        """Yield the lines, divided where a correction divides one, and whether each is theirs."""
        parts = [replace(line, id=str(index)) for index, line in enumerate(lines)]
        for correction in self.state.corrections:
            if correction.speaker_id:
                parts = correct_lines(parts, correction)
        for part in parts:
            yield replace(part, speaker=lines[int(part.id)].speaker), self.said(part)

    def _find_names(self) -> tuple[set[str], set[str]]:
        journal, corrections = self.found.journal, self.state.corrections
        known = {
            *((e.identity, e.name) for _, e in self.records if isinstance(e, Attendance)),
            *((take.identity, take.name or "") for take in journal.takes),
            *((line.speaker.id, line.speaker.name) for line in (*journal.finals, *self.spoken)),
            *((each.id, each.name) for each in self.minutes.attendees),
            *((e.speaker_id, e.new) for e in corrections if e.speaker_id),
            *self.state.names.items(),
        }
        theirs, others = set[str](), set[str]()
        for id, name in known:
            identity = {id} if is_participant(id) else set[str]()
            if not self.has_id(id):
                others |= {name, *identity}
            else:  # A microphone's name, such as "Board room", is erased only as a whole.
                theirs |= {*identity, *(forms_of(name) if id in self.ids else [name])}
        for own in self.own:  # An email address names them too.
            theirs |= {e for e in journal.attributes.get(own, {}).values() if "@" in e}
        # What was misheard for their name everywhere is as good as their name.
        theirs |= {each.old for each in corrections if each.new in theirs and not each.passages}
        return split_names(theirs, others)


def _records_of(meeting: MeetingFolder) -> Iterator[tuple[bytes, Record | None]]:
    for line in meeting.journal_lines():
        try:
            yield line, parse_record(line)
        except ValidationError:
            continue
