"""Checks a journal against the audio files, so that damage to either costs only what it held."""

from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from ...core.audio import to_samples
from ...core.transcript import EVERYONE, Gap, Span, Spans, TrackKey
from . import flac
from .audio import RecordedAudio
from .folder import MeetingFolder
from .journal import Journal
from .schema import MAX_MEETING_S, Take

UNKNOWN_SPEAKER = "Unknown speaker"
CUT_OFF = "the recording was cut off here, so anything said after it is missing"
JOURNAL_LOST = "the journal is damaged, and there is no audio of this stretch"
AUDIO_LOST = "the live model missed it, and its audio is lost"

UNSAVED_S = 2.0
"""The most that a kill takes of what was heard. How long the meeting went on is unknown."""
_SLACK_S = 1.0
_SHORTEST_GAP_S = 0.2


def read_recording(meeting: MeetingFolder) -> tuple[Journal, RecordedAudio]:
    """Return the journal, with every take in the folder and a gap for every hole, and the audio."""
    journal = meeting.read_journal()
    written_to_s = journal.end_s
    _add_unlisted_takes(meeting, journal)
    recording = RecordedAudio(meeting, journal)
    journal.end_s = max(journal.end_s, recording.end_s)
    if not journal.has_ended:
        # A kill leaves the last takes open. If they were closed, the journal once had an end.
        was_killed = recording.is_open_at_end or journal.disk_failed or not recording.tracks
        journal.is_damaged |= not was_killed
        if journal.is_damaged:
            heard = Spans(span for track in recording.tracks for span in recording.spans(track))
            holes = heard.outside(written_to_s, journal.end_s)
            journal.lost += (
                Gap(EVERYONE, *hole, "", JOURNAL_LOST, True)
                for hole in holes
                if hole.duration_s >= _SLACK_S
            )
        if was_killed:
            unsaved = journal.end_s, journal.end_s + UNSAVED_S
            journal.lost.append(Gap(EVERYONE, *unsaved, "", CUT_OFF, True))
    if meeting.audio_path.exists():
        _mark_lost_audio(journal, recording)
    return journal, recording


def find_damage(meeting: MeetingFolder) -> str | None:
    """Name a file of the folder that is not as it was written. This decodes all of the audio."""
    journal, recording = read_recording(meeting)
    if set_aside := meeting.damaged_files():
        return set_aside[0].name
    if journal.is_damaged:
        return meeting.journal_path.name
    for take in journal.takes:
        if not flac.is_whole(path := meeting.take_path(take)):
            return f"audio/{path.name}"
    # A take that a kill left open has no length, so only the words show that it was longer.
    for line in journal.finals:
        files = recording.files.get(line.track)
        if files and not (line.exact or journal.disk_failed):
            last = max(files, key=lambda file: file.end)
            if to_samples(line.end_s - _SHORTEST_GAP_S) > last.end and not flac.stated_length(
                last.path
            ):
                return f"audio/{last.path.name}"
    return None


def _add_unlisted_takes(meeting: MeetingFolder, journal: Journal) -> None:
    listed = {meeting.take_path(take) for take in journal.takes}
    paths = sorted(set(meeting.audio_path.glob(f"{'[0-9]' * 5}*.flac")) - listed)
    end = to_samples(journal.end_s)
    for path in paths:
        if not (path.stem.isdecimal() and (num_samples := flac.count_samples(path))):
            continue
        try:
            take = Take.model_validate_json(flac.read_description(path))
        except ValidationError:
            offset = _offset_by_file_time(meeting, path, num_samples)
            take = Take(
                identity=f"(unknown {path.stem})",
                track_id="",
                name=UNKNOWN_SPEAKER,
                number=0,
                offset=end if offset is None else offset,
            )
        end = max(end, take.offset + num_samples)
        journal.takes.append(take.model_copy(update={"number": int(path.stem)}))
        journal.names.setdefault(take.identity, take.name or take.identity)
        journal.is_damaged = True


def _offset_by_file_time(meeting: MeetingFolder, path: Path, num_samples: int) -> int | None:
    """A take was last written as it ended. That is no help if the folder has been copied since."""
    started_at = meeting.header.started_at.timestamp()
    if (
        not meeting.header_path.exists()
        or abs(meeting.header_path.stat().st_mtime - started_at) > 60
    ):
        return None
    offset = to_samples(path.stat().st_mtime - started_at) - num_samples
    return max(0, offset) if -to_samples(_SLACK_S) < offset < to_samples(MAX_MEETING_S) else None


def _mark_lost_audio(journal: Journal, recording: RecordedAudio) -> None:
    """Speech with no live text can be transcribed only as far as its audio can be read."""
    missed, journal.gaps = journal.gaps, []
    readable: dict[TrackKey, Spans] = {}
    for gap in missed:
        if gap.track not in readable:
            readable[gap.track] = recording.readable(gap.track)
        audio = readable[gap.track]
        journal.gaps += (_part(gap, span) for span in audio.within(*gap.span))
        journal.lost += (
            replace(_part(gap, span), reason=AUDIO_LOST, audio_lost=True)
            for span in audio.outside(*gap.span)
            if span.duration_s >= _SHORTEST_GAP_S
        )


def _part(gap: Gap, span: Span) -> Gap:
    return replace(gap, start_s=span.start_s, end_s=span.end_s)
