"""Reads what a folder knows of its meeting, taking from the saved minutes what other files lost."""

import logging
import shutil
import tempfile
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from ..core.transcript import EVERYONE, Gap, Spans, Speaker, Utterance
from .minutes import Minutes, load_minutes
from .minutes.model import Line, TranscriptGap
from .store.audio import RecordedAudio
from .store.folder import MeetingFolder, MeetingTranscript, set_aside
from .store.journal import Journal
from .store.reconcile import read_recording
from .store.schema import AGENT_IDENTITY, load_words

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FolderContents:
    """A meeting, as far as its folder has it.

    Attributes:
        transcript: The final pass's, or None if the pass is still to be run.
        minutes: The ones that were saved last.
    """

    journal: Journal
    recording: RecordedAudio
    transcript: MeetingTranscript | None
    minutes: Minutes | None


def recover(meeting: MeetingFolder) -> FolderContents:
    """Read a folder. Whatever cannot be read is set aside, and never overwritten."""
    journal, recording = read_recording(meeting)
    transcript, minutes = meeting.read_final(), _read_minutes(meeting)
    if journal.is_damaged:
        logger.warning("%s is damaged: the other files make up for it", meeting.journal_path)
    if minutes is None:
        return FolderContents(journal, recording, transcript, None)
    if journal.is_damaged or (not journal.has_ended and not recording.tracks):
        _restore_journal(journal, recording, minutes)
    if not meeting.audio_path.exists():
        journal.end_s = max(journal.end_s, minutes.duration_s)
    if transcript is None and minutes.status == "final" and not recording.tracks:
        transcript = transcript_of(minutes, journal)
        meeting.save_final(transcript)
    return FolderContents(journal, recording, transcript, minutes)


def saved_minutes(meeting: MeetingFolder) -> Minutes | None:
    meeting.check_not_erasing()
    try:
        return load_minutes(meeting.path)
    except (FileNotFoundError, ValueError):
        return None


def keep_earlier_minutes(meeting: MeetingFolder) -> None:
    """Copy minutes that are about to be replaced, and that hold what the new ones will not."""
    (earlier := meeting.path / "earlier").mkdir(mode=0o700, exist_ok=True)
    copy = Path(tempfile.mkdtemp(prefix=f"{datetime.now():%Y-%m-%d_%H%M%S}_", dir=earlier))
    for name in ("minutes.json", "minutes.md", "minutes.html"):
        if (meeting.path / name).exists():
            shutil.copy(meeting.path / name, copy)
    kept_in = f"{meeting.location}/earlier/{copy.name}"
    logger.warning("The minutes are written anew, and the earlier ones are kept in %s", kept_in)


def _read_minutes(meeting: MeetingFolder) -> Minutes | None:
    if minutes := saved_minutes(meeting):
        return minutes
    if (meeting.path / "minutes.json").exists():
        set_aside(meeting.path / "minutes.json")
    if (meeting.path / "minutes.md").exists():  # It may have the only copy of the summary.
        keep_earlier_minutes(meeting)
    return None


def _restore_journal(journal: Journal, recording: RecordedAudio, minutes: Minutes) -> None:
    """Minutes are written after the recording ends, so they have seen all of the journal."""
    journal.end_s = max(journal.end_s, minutes.duration_s)
    for attendee in minutes.attendees:
        speaker = _speaker(attendee.id, "", journal)
        if speaker.voice is None:
            journal.names[attendee.id] = attendee.name
        if attendee.visits:  # Minutes stored by 0.1.0 have none.
            journal.visits[speaker.identity] = list(attendee.visits)
            journal.attributes[speaker.identity] = attendee.attributes
    spoken = Spans(line.span for line in journal.finals)
    known = {(line.speaker.identity, round(line.start_s, 3)) for line in journal.finals}
    journal.chat = [_utterance(line, journal) for line in minutes.lines if line.typed]
    for line in (line for line in minutes.lines if not line.typed):
        said = _utterance(line, journal)
        identity = said.speaker.identity
        is_new = (identity, line.start_s) not in known
        is_as_journalled = line.live and not minutes.last_correction
        if is_new and (is_as_journalled or not spoken.within(*said.span)):
            track_id = _track_at(recording, identity, said.start_s, said.end_s) or ""
            journal.finals.append(replace(said, track_id=track_id))
    journal.switches, journal.lost = [], []
    for gap in (_gap(each, journal) for each in minutes.gaps):
        found = _track_at(recording, gap.speaker.identity, *gap.span)
        if found is None or minutes.status == "final":
            journal.lost.append(gap)
        else:
            journal.gaps.append(replace(gap, track_id=found))


def _track_at(recording: RecordedAudio, identity: str, start_s: float, end_s: float) -> str | None:
    """Return the id of a participant's track that has audio of most of a stretch."""
    for track in recording.tracks:
        if track.identity == identity and (
            2 * recording.spans(track).covered_s(start_s, end_s) > end_s - start_s
        ):
            return track.id
    return None


def transcript_of(minutes: Minutes, journal: Journal) -> MeetingTranscript:
    return MeetingTranscript(
        minutes.speech_model,
        kept=[_utterance(line, journal) for line in minutes.lines if line.live],
        gaps=[_gap(gap, journal) for gap in minutes.gaps],
        redone=[
            _utterance(line, journal) for line in minutes.lines if not (line.live or line.typed)
        ],
    )


def _speaker(id: str, name: str, journal: Journal) -> Speaker:
    identity, _, voice = id.rpartition("#")
    return Speaker(identity, name, voice) if identity in journal.names else Speaker(id, name)


def _utterance(line: Line, journal: Journal) -> Utterance:
    return Utterance(
        f"saved-{line.number}",
        _speaker(line.speaker_id, line.speaker, journal),
        line.text,
        line.start_s,
        line.end_s,
        words=load_words(line.words),
        exact=line.speaker_id == AGENT_IDENTITY,
    )


def _gap(gap: TranscriptGap, journal: Journal) -> Gap:
    speaker = _speaker(gap.speaker_id, "", journal) if gap.speaker_id else EVERYONE
    return Gap(speaker, gap.start_s, gap.end_s, "", gap.reason)
