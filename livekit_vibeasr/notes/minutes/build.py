"""The part of the minutes that needs no LLM."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime

from pydantic import JsonValue

from ...core.exports import one_line
from ...core.transcript import Gap, Speaker, Utterance
from ..store.erased import MARK
from ..store.schema import Visit, store_words
from .labels import choose_language
from .model import Attendee, Item, Line, Minutes, Owner, Status, TranscriptGap


def build_minutes(
    utterances: Iterable[Utterance],
    *,
    title: str,
    started_at: datetime,
    status: Status,
    failure: str | None = None,
    duration_s: float = 0.0,
    attendees: Iterable[Speaker] = (),
    kept_live: Collection[str] = (),
    gaps: Iterable[Gap] = (),
    speech_model: str | None = None,
    metadata: Mapping[str, JsonValue] | None = None,
    audio: str | None = None,
    chat: Iterable[Utterance] = (),
    language: str | None = None,
    room_name: str | None = None,
    room_sid: str | None = None,
    visits: Mapping[str, Iterable[Visit]] | None = None,
    attributes: Mapping[str, Mapping[str, str]] | None = None,
) -> Minutes:
    """Number the final utterances in order of start, and total each person's talk time.

    Args:
        started_at: When the meeting clock read 0. It is shown in its own time zone.
        failure: Why the status is "failed".
        duration_s: The meeting's length, if it went on after the last word.
        attendees: Everyone present, under their latest names. Whoever spoke is added.
        kept_live: Ids of the utterances that the offline pass did not redo. With the status
            "live", that is all of them.
        audio: A mix of the meeting that starts at time 0, relative to the meeting folder.
        chat: Typed messages. One that starts with "/decision" or "/action" is also an item.
        language: That of the headings, such as "German" or "de". By default, the transcript's.
        visits, attributes: By identity. A `Speaker`'s own attributes are never copied, since they
            may hold what must not be stored.
    """
    said = [(each, False) for each in utterances] + [(each, True) for each in chat]
    said = [(each, typed) for each, typed in said if each.is_final and one_line(each.text)]
    said.sort(key=lambda pair: (pair[0].start_s, pair[0].end_s))
    names = _names(list(attendees), [each.speaker for each, _ in said])
    identities = {each.speaker.id: each.speaker.identity for each, _ in said}
    live = frozenset(kept_live)
    lines = tuple(
        Line(
            number=number,
            speaker_id=each.speaker.id,
            speaker=names[each.speaker.id],
            start_s=round(each.start_s, 3),
            end_s=round(each.end_s, 3),
            text=one_line(each.text),
            live=not typed and (status == "live" or each.id in live),
            typed=typed,
            words=store_words(each.words),
        )
        for number, (each, typed) in enumerate(said, 1)
    )
    missing = tuple(
        TranscriptGap(
            start_s=gap.start_s,
            end_s=gap.end_s,
            reason=gap.reason,
            speaker_id=gap.speaker.id or None,
        )
        for gap in sorted(gaps, key=lambda gap: gap.start_s)
    )
    talk_s = talk_times(line for line in lines if not line.typed)
    return Minutes(
        status=status,
        failure=failure,
        title=one_line(title) or "Meeting",
        room_name=room_name,
        room_sid=room_sid,
        started_at=started_at if started_at.tzinfo else started_at.astimezone(),
        duration_s=max([duration_s, *(e.end_s for e in lines), *(e.end_s for e in missing)]),
        speech_model=speech_model,
        metadata=dict(metadata or {}),
        audio=audio,
        attendees=tuple(
            Attendee(
                id=key,
                name=name,
                talk_s=round(talk_s[key], 3),
                visits=tuple((visits or {}).get(identities.get(key, key), ())),
                attributes=dict((attributes or {}).get(identities.get(key, key), {})),
            )
            for key, name in names.items()
        ),
        language=choose_language(language, (line.text for line in lines)),
        decisions=tuple(_entered("decision", lines, names)),
        action_items=tuple(_entered("action", lines, names)),
        gaps=missing,
        lines=lines,
    )


def _entered(command: str, lines: Iterable[Line], names: Mapping[str, str]) -> Iterator[Item]:
    for line in lines:
        if line.typed and (typed := re.fullmatch(rf"(?i)/{command}:? (.+)", line.text)):
            owners = (_assignee(typed[1], line, names),) if command == "action" else ()
            yield Item(
                text=typed[1],
                quote=line.text,
                line=line.number,
                lines=(line.number,),
                owners=owners,
                entered=True,
            )


def _assignee(task: str, line: Line, names: Mapping[str, str]) -> Owner:
    """A typed task is its author's, unless it starts like "@Ben", "Ben:" or "Ben to"."""
    if task.removeprefix("@").startswith(MARK):
        return Owner(name=MARK)
    for called in (names, {key: name.split()[0] for key, name in names.items()}):
        named = [
            Owner(name=names[key], id=key)
            for key, name in called.items()
            if re.match(r"(?i)@{0}\b|{0}([:：,]| to | will )".format(re.escape(name)), task)
        ]
        if len(named) == 1:
            return named[0]
    return Owner(name=line.speaker, id=line.speaker_id)


def _names(present: list[Speaker], heard: list[Speaker]) -> dict[str, str]:
    """Give each person a name of their own, so that nobody's words pass for another's."""
    ids = {speaker.id for speaker in heard}
    # A shared microphone is not an attendee: the people who spoke into it are.
    microphones = {speaker.identity for speaker in heard if speaker.voice} - ids
    latest = {speaker.id: speaker for speaker in (*present, *heard, *present)}
    names: dict[str, str] = {}
    taken: set[str] = set()
    for key, speaker in latest.items():
        if key not in microphones:
            name = one_line(speaker.name) or one_line(key) or "Unnamed"
            choices = itertools.chain([name], (f"{name} ({n})" for n in itertools.count(2)))
            names[key] = next(choice for choice in choices if choice.casefold() not in taken)
            taken.add(names[key].casefold())
    return names


def talk_times(lines: Iterable[Line]) -> defaultdict[str, float]:
    """One person's lines can overlap, when they have two tracks. That time counts once."""
    total_s: defaultdict[str, float] = defaultdict(float)
    counted_to: dict[str, float] = {}
    for line in lines:
        start_s = max(line.start_s, counted_to.get(line.speaker_id, line.start_s))
        counted_to[line.speaker_id] = max(start_s, line.end_s)
        total_s[line.speaker_id] += counted_to[line.speaker_id] - start_s
    return total_s
