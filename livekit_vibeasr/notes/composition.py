"""Puts a folder's records together as minutes, with every correction and without an LLM."""

from dataclasses import replace

from ..core.transcript import Speaker
from .minutes import Minutes, build_minutes
from .minutes.corrections import correct
from .minutes.model import Status
from .recovery import FolderContents, recover, transcript_of
from .store.folder import MIX, MeetingFolder, MeetingTranscript
from .store.journal import Journal
from .store.schema import Header, State


def compose(
    header: Header,
    state: State,
    journal: Journal,
    transcript: MeetingTranscript,
    status: Status,
    failure: str | None = None,
    *,
    has_mix: bool = False,
) -> Minutes:
    # A transcript that was restored from the minutes repeats the journal's gaps.
    gaps = {
        (gap.speaker.id, round(gap.start_s, 3), gap.reason): gap
        for gap in (*journal.unrecorded(journal.end_s), *transcript.gaps)
    }
    minutes = build_minutes(
        [*transcript.kept, *transcript.redone],
        title=header.title,
        started_at=header.started_at,
        status=status,
        failure=failure,
        duration_s=journal.end_s,
        attendees=[Speaker(identity, name) for identity, name in journal.names.items()],
        kept_live={line.id for line in transcript.kept if not line.exact},
        gaps=gaps.values(),
        chat=journal.chat,
        speech_model=transcript.model,
        metadata=header.metadata,
        audio=MIX if has_mix else None,
        language=header.minutes_language,
        room_name=header.room_name,
        room_sid=header.room_sid,
        visits=journal.visits,
        attributes=journal.attributes,
    )
    return correct(minutes, state)


def minutes_of(
    meeting: MeetingFolder,
    journal: Journal,
    transcript: MeetingTranscript,
    status: Status,
    failure: str | None = None,
) -> Minutes:
    """As `compose`, for a meeting that is open."""
    header, state, has_mix = meeting.header, meeting.read_state(), (meeting.path / MIX).exists()
    return compose(header, state, journal, transcript, status, failure, has_mix=has_mix)


def live_transcript(journal: Journal) -> MeetingTranscript:
    return MeetingTranscript(journal.model, journal.finals, journal.gaps)


def present_minutes(meeting: MeetingFolder, found: FolderContents) -> Minutes:
    """Return the saved minutes, or else ones from the best transcript that there is."""
    if found.minutes:
        return found.minutes
    if found.transcript:
        return minutes_of(meeting, found.journal, found.transcript, "final")
    return minutes_of(meeting, found.journal, live_transcript(found.journal), "live")


def read_folder(meeting: MeetingFolder) -> FolderContents:
    """As `recover`. The minutes have every correction, though a kill kept one from being saved."""
    found, state = recover(meeting), meeting.read_state()  # A damaged state is set aside.
    if found.minutes is None:
        return found
    if meeting.state_path.exists():
        return replace(found, minutes=correct(found.minutes, state))
    return _restore_corrections(meeting, found, found.minutes)


def _restore_corrections(
    meeting: MeetingFolder, found: FolderContents, minutes: Minutes
) -> FolderContents:
    """With state.json lost, only the minutes have the corrected lines and the new names."""
    if minutes.last_correction and minutes.status == "final":
        meeting.save_final(transcript := transcript_of(minutes, found.journal))
        found = replace(found, transcript=transcript)
    plain = present_minutes(meeting, replace(found, minutes=None))
    before = {each.id: each.name for each in plain.attendees}
    if names := {e.id: e.name for e in minutes.attendees if before.get(e.id, e.name) != e.name}:
        meeting.update_state(names=names)
    return found
