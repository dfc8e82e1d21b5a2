"""Works out what remains of one meeting's files without a person. Nothing here writes one."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ...core.transcript import Gap, Spans, Speaker, Utterance
from ..minutes.corrections import correct_lines
from ..minutes.editing import utterances_of, with_items, with_lines, with_wording
from ..minutes.model import Citation, Item, Minutes, TranscriptGap
from ..store import schema
from ..store.erased import MARK, erase_in_line, record_of
from ..store.folder import MeetingTranscript
from ..store.journal import encode
from ..store.reconcile import CUT_OFF, JOURNAL_LOST
from ..store.schema import Correction, FinalFile, Header, Missed, Record, Said, Stored
from .person import ErasedPerson
from .silencing import Silencing, plan_silencing

ERASED = "what this person said was erased"

_ONE_GAP_S = 2.0
_HEADER_TEXT = "title", "metadata", "keyterms", "replace", "agenda", "minutes_style", "room_name"


class Erasure(Stored):
    """The new contents of a meeting's files."""

    header: Header
    journal: str
    final: FinalFile | None = None
    names: dict[str, str]
    corrections: tuple[Correction, ...]
    minutes: Minutes
    audio: Silencing


def plan_erasure(person: ErasedPerson, header: Header) -> Erasure:
    fields = header.model_dump()
    header = Header.model_validate(fields | {k: person.erase_in(fields[k]) for k in _HEADER_TEXT})
    final, audio = person.found.transcript, plan_silencing(person)
    return Erasure(
        header=header,
        journal=_journal(person, header),
        final=_final(person, final) if final else None,
        names={id: name for id, name in person.state.names.items() if not person.has_id(id)},
        corrections=tuple(_corrections(person)),
        minutes=_minutes(person, has_audio=bool(audio.takes)),
        audio=audio,
    )


def _final(person: ErasedPerson, final: MeetingTranscript) -> FinalFile:
    return FinalFile(
        model=final.model,
        redone=tuple(_stored(person, person.others(final.redone))),
        kept=tuple(_stored(person, person.others(final.kept))),
        missed=tuple(Missed.of(_anonymous_gap(person, gap)) for gap in final.gaps),
    )


def _stored(person: ErasedPerson, lines: Iterable[Utterance]) -> Iterator[Said]:
    """A line of theirs that a correction gave to someone else stays, under no name."""
    for line in lines:
        if line.speaker.identity in person.own:
            line = replace(line, speaker=Speaker(person.anonymous, ""), track_id="")
        elif line.speaker.id in person.ids:
            line = replace(line, speaker=replace(line.speaker, name=MARK))
        yield Said.of(erase_in_line([person.names], line))


def _anonymous_gap(person: ErasedPerson, gap: Gap) -> Gap:
    if gap.speaker.identity not in person.own:
        return gap
    return replace(gap, speaker=Speaker(person.anonymous, ""), track_id="")


def _gaps(person: ErasedPerson) -> list[Missed]:
    spans = Spans((span for each in person.speech.values() for span in each), _ONE_GAP_S)
    nobody = Speaker(person.anonymous, "")
    return [Missed.of(Gap(nobody, *span, "erased", ERASED, True)) for span in spans]


def _corrections(person: ErasedPerson) -> Iterator[Correction]:
    """A correction of their words alone holds those words, so it goes."""
    lines = person.others(person.spoken)
    lines += (e for e in person.found.journal.chat if not person.has_id(e.speaker.id))
    for each in person.state.corrections:
        before, lines = lines, correct_lines(lines, each)
        passages = tuple(
            e.model_copy(update={"speaker_id": person.anonymous_id(e.speaker_id)})
            for e in each.passages
        )
        changes: dict[str, object] = {"passages": passages}
        if each.speaker_id and person.has_id(each.speaker_id):
            changes |= {"speaker_id": person.anonymous_id(each.speaker_id), "new": MARK}
        elif not each.speaker_id:
            # With a space before it, a lone word is read as within a sentence, and not as an id.
            old, new = (person.erase(f" {text}")[1:] for text in (each.old, each.new))
            changes |= {"old": old, "new": new}
        if each.speaker_id or (lines != before and changes["old"] != MARK):
            yield each.model_copy(update=changes)


def _journal(person: ErasedPerson, header: Header) -> str:
    journal, kept = person.found.journal, list[bytes]()
    for line, record in person.records:
        if record is None:  # A later release wrote it.
            if (fields := json.loads(line)).get("identity") not in person.own:
                fields = person.erase_in(fields) | {"type": fields["type"]}
                kept.append(f"{json.dumps(fields, ensure_ascii=False)}\n".encode(errors="replace"))
        elif remains := _record(person, record, header):
            kept.append(encode(remains))
    added: list[Stored] = [*_stored(person, person.others_live), *_gaps(person)]
    # With no audio, nothing can bring the name back.
    added.append(person.names if person.found.recording.tracks else record_of([]))
    if not journal.has_ended:  # The open takes, which showed a kill, are about to be closed.
        added += (Missed.of(e) for e in journal.lost if e.reason in (CUT_OFF, JOURNAL_LOST))
        added.append(schema.Ended(at_s=journal.end_s))
    # A journal that lacks records must still look damaged, or nothing would make up for it.
    torn = b'{"type": ' if journal.is_damaged else b""
    return b"".join([*kept, *map(encode, added), torn]).decode()


def _record(person: ErasedPerson, record: Record, header: Header) -> Stored | None:
    """Return what stays of a record. Spoken lines are written apart, as some are divided."""
    changes: dict[str, object] = {}
    match record:
        case schema.HeaderCopy():
            changes["header"] = header
        case schema.Said():
            return None
        case schema.Typed():
            if person.has_id(record.identity):
                return None
            changes["text"] = person.erase(record.text)
        case schema.Switch():
            changes["identity"] = record.identity and person.anonymous_id(record.identity)
            changes["by"] = record.by and tuple(map(person.anonymous_id, record.by))
        case schema.Missed(type="lost") if record.identity in person.own:
            changes |= {"identity": person.anonymous, "track_id": ""}
        case schema.Attendance() | schema.Take() | schema.Missed() if record.identity in person.own:
            return None
        case schema.Attendance():
            changes["attributes"] = person.erase_in(record.attributes)
    return record.model_copy(update=changes)


def _minutes(person: ErasedPerson, *, has_audio: bool) -> Minutes:
    minutes = person.minutes
    gone = {int(line.id) for line in utterances_of(minutes) if person.said(line)}

    def quotes_them(cited: Citation | None) -> bool:
        return cited is not None and not gone.isdisjoint({cited.line, *cited.lines})

    def without_them(item: Item) -> Item | None:
        if quotes_them(item) or quotes_them(item.revised):
            if not item.points:
                return None
            first = item.points[0]  # A topic's other points stay, under no heading of theirs.
            cited = {"quote": first.quote, "line": first.line, "lines": first.lines}
            item = item.model_copy(update={"text": MARK, "revised": None, **cited})
        owners = tuple(e for e in item.owners if not (e.id and person.has_id(e.id)))
        return item.model_copy(update={"owners": owners})

    gaps = [
        gap.model_copy(
            update={"speaker_id": gap.speaker_id and person.anonymous_id(gap.speaker_id)}
        )
        for gap in minutes.gaps
    ]
    gaps += (
        TranscriptGap(start_s=e.start_s, end_s=e.end_s, reason=ERASED, speaker_id=e.identity)
        for e in _gaps(person)
    )
    changes = {
        "title": person.erase(minutes.title),
        "room_name": person.erase_in(minutes.room_name),
        "metadata": person.erase_in(minutes.metadata),
        "audio": minutes.audio if has_audio else None,
        "attendees": tuple(
            each.model_copy(update={"attributes": person.erase_in(each.attributes)})
            for each in minutes.attendees
            if not person.has_id(each.id)
        ),
        "highlights": tuple(e for e in minutes.highlights if not quotes_them(e)),
        "gaps": tuple(sorted(gaps, key=lambda gap: gap.start_s)),
    }
    if gone:  # The overview draws on the whole meeting, whichever lines it cites.
        changes["summary"] = ()
    minutes = with_items(minutes.model_copy(update=changes), without_them)
    minutes = with_wording(minutes, person.erase)
    lines = (line for line in utterances_of(minutes) if int(line.id) not in gone)
    return with_lines(minutes, (erase_in_line([person.names], line) for line in lines))
