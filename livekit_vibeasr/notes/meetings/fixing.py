"""Turns what a person asks to have corrected into corrections, and saves the result."""

import contextlib
import itertools
import os
from collections.abc import Collection, Mapping

from ...core.exports import one_line
from ...core.rewrite import Replacements, tidy_replacements
from ...core.text import find_phrase, loose_keys
from ..composition import present_minutes, read_folder
from ..delivery import publish
from ..minutes import Minutes
from ..minutes.corrections import (
    apply_correction,
    ids_of,
    is_participant,
    new_names,
    rename_speakers,
    rewriter_for,
)
from ..minutes.model import Line
from ..store.folder import MeetingFolder
from ..store.schema import CorrectedLine, Correction
from ..store.store import locate


def fix_meeting(
    location: str | os.PathLike[str],
    *,
    replace: Mapping[str, str] | None = None,
    speaker: str | None = None,
    lines: Collection[int] = (),
    rename: Mapping[str, str] | None = None,
) -> Minutes:
    """Correct a meeting's minutes, and any that replace them. No model is asked.

    Args:
        replace: Misheard words, and what to write for each, in `lines` or else everywhere.
        speaker: The id or name of whoever really said `lines`. A new name adds a person.
        rename: New names, each under a speaker's id or present name.

    Raises:
        ValueError: The words, lines or speakers are not in the meeting. Nothing is changed.
    """
    store, key = locate(location)
    with store.open(key) as meeting:
        return fix(meeting, replace=replace, speaker=speaker, lines=lines, rename=rename)


def fix(
    meeting: MeetingFolder,
    *,
    replace: Mapping[str, str] | None = None,
    speaker: str | None = None,
    lines: Collection[int] = (),
    rename: Mapping[str, str] | None = None,
) -> Minutes:
    """As `fix_meeting`, for a meeting that is open."""
    if not (replace or speaker is not None or rename):
        raise ValueError("say what to correct: words to replace, a speaker for lines, or a name")
    if lines and not (replace or speaker is not None):
        raise ValueError("a new name is for all of a speaker's lines: for some, give a speaker")
    pairs = tidy_replacements(replace or {})
    _check_independent(pairs)
    minutes = present_minutes(meeting, read_folder(meeting))
    state = meeting.read_state()
    corrections = state.corrections
    chosen = [_line(minutes, number) for number in lines]
    passages = tuple(
        CorrectedLine(speaker_id=e.speaker_id, start_s=e.start_s, end_s=e.end_s) for e in chosen
    )
    for old, new in pairs:
        number = minutes.last_correction + 1
        correction = Correction(number=number, old=old, new=new, passages=passages)
        corrected = apply_correction(minutes, correction)
        if corrected != minutes.model_copy(update={"last_correction": number}):
            minutes, corrections = corrected, (*corrections, correction)
        elif not any((each.old, each.new) == (old, new) for each in corrections):
            where = "those lines" if lines else "the transcript or the notes"
            raise ValueError(f"there is no {old!r} to replace in {where}")
    if speaker is not None:
        correction = _move_to(minutes, speaker, chosen).model_copy(update={"passages": passages})
        minutes, corrections = apply_correction(minutes, correction), (*corrections, correction)
    names = new_names(minutes, rename or {})
    meeting.update_state(names=state.names | names, corrections=corrections)
    return publish(meeting, rename_speakers(minutes, names))


def _check_independent(pairs: Replacements) -> None:
    """Corrections are made in turn, so swapping two words would turn both into one."""
    for at, (old, new) in enumerate(pairs):
        rewrite = rewriter_for(old, new).apply_to_text
        if changed := [earlier for earlier, written in pairs[:at] if rewrite(written) != written]:
            raise ValueError(
                f"replacing {old!r} would also change what {changed[0]!r} becomes: "
                "make one correction at a time, and name its lines"
            )


def _line(minutes: Minutes, number: int) -> Line:
    if not 1 <= number <= len(minutes.lines):
        raise ValueError(f"there is no line {number}: the transcript has {len(minutes.lines)}")
    return minutes.lines[number - 1]


def _move_to(minutes: Minutes, speaker: str, lines: list[Line]) -> Correction:
    if not (lines and one_line(speaker)):
        raise ValueError("give both a speaker and the numbers of the lines that they said")
    if typed := [line.number for line in lines if line.typed]:
        raise ValueError(f"line {typed[0]} was typed, so its author is known")
    names = {each.id: each.name for each in minutes.attendees}
    number = minutes.last_correction + 1
    unused = (f"(added {n})" for n in itertools.count(number) if f"(added {n})" not in names)
    id = _attendee(minutes, speaker) or next(unused)
    return Correction(number=number, speaker_id=id, new=names.get(id, one_line(speaker)))


def _attendee(minutes: Minutes, speaker: str) -> str | None:
    """Return an id, or None for a new person. A part of a name must not make one person two."""
    with contextlib.suppress(ValueError):
        return ids_of(minutes, speaker)[0]
    words, alike = loose_keys(speaker), []
    for each in minutes.attendees:
        if words and words == loose_keys(each.name):
            return each.id
        # A voice is named after its microphone, as in "Ana (S1)", and may well not be Ana's.
        if is_participant(each.id) and find_phrase(words, loose_keys(each.name)) is not None:
            alike.append(repr(each.name))
    if alike:
        raise ValueError(
            f"{speaker!r} could mean {' or '.join(alike)}: give a whole name, also for a new person"
        )
    return None
