"""What people have corrected: misheard words, lines under the wrong speaker, and names.

The journal and final.json keep what the models wrote. Corrections are kept in state.json, and
applied to whichever minutes are composed, so they last through a new pass.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from ...core.exports import one_line
from ...core.rewrite import Rewriter
from ...core.text import UNSPACED, find_phrase, word_keys
from ...core.transcript import Spans, Speaker, Utterance
from ..store.schema import CorrectedLine, Correction, State
from .editing import utterances_of, with_items, with_lines, with_wording
from .model import Attendee, Item, Minutes, Owner


def correct(minutes: Minutes, state: State) -> Minutes:
    """Apply the corrections that these minutes lack, in order, and then the new names."""
    for correction in state.corrections:
        if correction.number > minutes.last_correction:
            minutes = apply_correction(minutes, correction)
    names = {e.id: state.names[e.id] for e in minutes.attendees if e.id in state.names}
    return rename_speakers(minutes, names)


def apply_correction(minutes: Minutes, correction: Correction) -> Minutes:
    corrected = (_move if correction.speaker_id else _reword)(minutes, correction)
    return corrected.model_copy(update={"last_correction": correction.number})


def rename_speakers(minutes: Minutes, names: Mapping[str, str]) -> Minutes:
    """Rename people in the attendees, the transcript, the owners and the LLM's sentences.

    What was spoken, and so every quote, stays as it is. Two speakers who are given one name
    keep their ids and are shown as one person.

    Args:
        names: New names, each under a speaker's id or present name.

    Raises:
        ValueError: There is no such speaker, or a new name is empty.
    """
    if not names:
        return minutes
    new = {each.id: each.name for each in minutes.attendees} | new_names(minutes, names)
    reword = _replacer({each.name: new[each.id] for each in minutes.attendees})

    def renamed(item: Item) -> Item:
        owners = tuple(Owner(name=new[e.id], id=e.id) if e.id else e for e in item.owners)
        return item.model_copy(update={"text": reword(item.text), "owners": owners})

    return with_items(minutes, renamed).model_copy(
        update={
            "attendees": tuple(e.model_copy(update={"name": new[e.id]}) for e in minutes.attendees),
            "lines": tuple(
                line.model_copy(update={"speaker": new[line.speaker_id]}) for line in minutes.lines
            ),
        }
    )


def new_names(minutes: Minutes, names: Mapping[str, str]) -> dict[str, str]:
    """Check what `rename_speakers` takes, and return it by id."""
    new: dict[str, str] = {}
    for old, name in names.items():
        if not one_line(name):
            raise ValueError(f"the new name for {old!r} is empty")
        new |= dict.fromkeys(ids_of(minutes, old), one_line(name))
    return new


def microphone_of(speaker_id: str) -> str:
    """Return the identity in a speaker's id."""
    return re.sub(r"#S\d+$", "", speaker_id)


def is_participant(speaker_id: str) -> bool:
    """Whether an id is a LiveKit identity. Any other means something within one meeting alone."""
    return not re.search(r"#S\d+$|^\((?:added|erased|unknown) \d+\)$", speaker_id)


def correct_lines(lines: Sequence[Utterance], correction: Correction) -> list[Utterance]:
    """A line that a later pass cut differently may be divided. Its parts keep its id."""
    corrected: list[Utterance] = []
    for line, spans in zip(lines, _covered(lines, correction.passages), strict=True):
        if correction.passages and not spans.extent:
            corrected.append(line)
        elif correction.speaker_id:
            corrected += _moved(line, spans, Speaker(correction.speaker_id, correction.new))
        else:
            corrected.append(rewriter_for(correction.old, correction.new).apply(line))
    return corrected


def rewriter_for(old: str, new: str) -> Rewriter:
    """With "Ana" corrected to "Ana Lee", an "Ana Lee" that was heard right stays as it is."""
    return Rewriter(((old, new), (new, new)) if old.lower() in new.lower() else ((old, new),))


def _covered(lines: Sequence[Utterance], passages: Sequence[CorrectedLine]) -> list[Spans]:
    """Return the passages' times within each line. A passage that is still a line means only it.

    Voices on a shared microphone are told apart anew by each pass, so only the microphone counts.
    """
    keys = [(microphone_of(line.speaker.id), line.start_s, line.end_s) for line in lines]
    wanted = {(microphone_of(e.speaker_id), e.start_s, e.end_s) for e in passages}
    recut = wanted.difference(keys)
    return [
        Spans([key[1:]])
        if key in wanted
        else Spans(
            (start_s, end_s)
            for microphone, start_s, end_s in recut
            if microphone == key[0] and start_s < key[2] and key[1] < end_s
        )
        for key in keys
    ]


def _moved(line: Utterance, spans: Spans, speaker: Speaker) -> Iterator[Utterance]:
    def is_moved(start_s: float, end_s: float) -> bool:
        return 2 * spans.covered_s(start_s, end_s + 0.001) > end_s - start_s

    runs = itertools.groupby(line.words, lambda word: is_moved(word.start_s, word.end_s))
    parts = [(moved, tuple(words)) for moved, words in runs]
    if line.start_s == line.end_s:  # It was typed.
        yield line
    elif len(parts) < 2 or not spans.outside(*line.span):
        yield replace(line, speaker=speaker) if is_moved(*line.span) else line
    else:
        for moved, words in parts:
            text = re.sub(
                f"(?<=[{UNSPACED}]) (?=[{UNSPACED}])", "", " ".join(w.text for w in words)
            )
            part = replace(line, text=text, start_s=words[0].start_s, end_s=words[-1].end_s)
            yield replace(part, words=words, speaker=speaker if moved else line.speaker)


def _move(minutes: Minutes, correction: Correction) -> Minutes:
    """Whoever took a task on by saying a line hands it over with that line."""
    id = correction.speaker_id or ""
    names = {each.id: each.name for each in minutes.attendees}
    name = names.get(id, correction.new)
    lines = correct_lines(utterances_of(minutes), correction.model_copy(update={"new": name}))
    needed = {line.speaker.id for line in lines}

    def handed_over(item: Item) -> Item:
        old = minutes.lines[item.line - 1]
        speakers = {line.speaker.id for line in lines if int(line.id) in item.lines}
        is_named = find_phrase(word_keys(old.speaker)[:1], word_keys(item.quote)) is not None
        if old.speaker_id not in speakers and not is_named:
            owners = (Owner(name=name, id=id) if e.id == old.speaker_id else e for e in item.owners)
            reword = _replacer({each: each for each in names.values()} | {old.speaker: name})
            changes = {"text": reword(item.text), "owners": tuple(dict.fromkeys(owners))}
            item = item.model_copy(update=changes)
        needed.update(owner.id for owner in item.owners if owner.id)
        return item

    minutes = with_items(minutes, handed_over)
    added = [Attendee(id=id, name=name, talk_s=0)] if id not in names else []
    attendees = (e for e in (*minutes.attendees, *added) if e.id in needed or is_participant(e.id))
    return with_lines(minutes.model_copy(update={"attendees": tuple(attendees)}), lines)


def _reword(minutes: Minutes, correction: Correction) -> Minutes:
    lines, only = utterances_of(minutes), None
    if correction.passages:
        covered = _covered(lines, correction.passages)
        only = {number for number, spans in enumerate(covered, 1) if spans.extent}
    minutes = with_wording(
        minutes, rewriter_for(correction.old, correction.new).apply_to_text, only
    )
    return with_lines(minutes, correct_lines(lines, correction))


def ids_of(minutes: Minutes, speaker: str) -> list[str]:
    """Return the ids that a speaker's id or present name stands for, or raise ValueError."""
    ids = [each.id for each in minutes.attendees if each.id == speaker]
    ids = ids or [each.id for each in minutes.attendees if each.name == one_line(speaker)]
    if not ids:
        known = ", ".join(repr(each.name) for each in minutes.attendees) or "nobody"
        raise ValueError(f"no speaker is called {speaker!r}: this meeting has {known}")
    return ids


def _replacer(names: Mapping[str, str]) -> Callable[[str], str]:
    """One pass, longest name first, so that names can be swapped and "Ana" spares "Ana Lee"."""
    letter = rf"[^\W{UNSPACED}]"
    inside_a_word = rf"(?<={letter})(?={letter})"
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = re.compile(rf"(?!{inside_a_word})(?:{choices})(?!{inside_a_word})")
    return lambda text: pattern.sub(lambda match: names[match[0]], text)
