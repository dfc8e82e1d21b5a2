"""Describes an erasure, for whoever must confirm it."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..minutes.model import SECTIONS, Minutes
from ..store.folder import MeetingFolder
from ..store.reconcile import UNKNOWN_SPEAKER
from .erasure import Erasure
from .person import ErasedPerson
from .silencing import may_hold_unknown_speech


@dataclass(frozen=True)
class Removal:
    """What erasing a person takes out of one meeting.

    Attributes:
        people: The names that they have there, by speaker id.
        num_lines: Spoken and typed.
        mentions: Other people's lines, as they will be once the name is replaced.
        new_name: The folder's, if its present one has theirs in it.
        unreachable: What will remain of them in this meeting, in sentences.
    """

    location: str
    people: dict[str, str]
    num_lines: int
    num_notes: int
    num_takes: int
    mentions: tuple[str, ...]
    new_name: str | None
    unreachable: tuple[str, ...]


def describe(
    meeting: MeetingFolder,
    person: ErasedPerson,
    erasure: Erasure,
    new_name: str | None,
    foreign_files: list[str],
) -> Removal:
    old, new, journal = person.minutes, erasure.minutes, person.found.journal
    names = journal.names | {each.id: each.name for each in old.attendees}
    others = (line.text for line in old.lines if not person.has_id(line.speaker_id))
    takes = (take for take in journal.takes if take.identity in person.own)
    return Removal(
        meeting.location,
        {id: names.get(id, id) for id in sorted(person.ids)},
        num_lines=len(old.lines) - len(new.lines),
        num_notes=_count_notes(old) - _count_notes(new),
        num_takes=sum(meeting.take_path(take).exists() for take in takes),
        mentions=tuple(erased for text in others if (erased := person.erase(text)) != text),
        new_name=new_name,
        unreachable=tuple(_unreachable(meeting, person, foreign_files)),
    )


def _unreachable(meeting: MeetingFolder, person: ErasedPerson, files: list[str]) -> Iterator[str]:
    has_audio, parent = person.found.recording.tracks, meeting.location.rpartition("/")[0]
    if person.shared and has_audio:
        yield (
            "They shared a microphone. Their lines are silenced on it, but not speech of "
            "theirs that was missed or given to someone else."
        )
    if person.namesakes:
        names = ", ".join(sorted(person.namesakes))
        yield f"Someone else has a part of their name, so that stays: {names}."
    if person.also_words:
        names = ", ".join(sorted(person.also_words))
        yield f"A part of their name stays where it reads as an ordinary word: {names}."
    if may_hold_unknown_speech(person) and has_audio:
        yield (
            "The recording is cut off or damaged, so faint echo of them may stay on other "
            "tracks. Run `vibeasr minutes` first to remove it too."
        )
    if UNKNOWN_SPEAKER in person.found.journal.names.values():
        yield f'An "{UNKNOWN_SPEAKER}" may be them.'
    if files:
        yield f"These files are not looked into: {', '.join(files)}."
    if person.erase(parent) != parent:
        yield "Their name is in the path of a folder above this meeting's."


def _count_notes(minutes: Minutes) -> int:
    return sum(1 + len(item.points) for name in SECTIONS for item in getattr(minutes, name))
