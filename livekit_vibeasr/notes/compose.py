"""Makes minutes, as yet without an LLM's notes, of what a meeting folder holds."""

from ..core.transcript import Speaker, Utterance
from .folder.journal import Journal
from .folder.meeting import MIX, Meeting
from .folder.records import Cause, Transcript
from .minutes import Minutes, TranscriptGap, build_minutes, rename_speakers
from .minutes.model import Status

_REASONS: dict[Cause, str] = {
    "paused": "recording was paused",
    "opted_out": "they opted out of the recording",
}


def live_transcript(journal: Journal) -> Transcript:
    return Transcript(model=journal.model, kept=tuple(journal.said), missed=tuple(journal.missed))


def compose(
    meeting: Meeting,
    journal: Journal,
    transcript: Transcript,
    status: Status,
    *,
    failure: str | None = None,
    audio_end_s: float = 0.0,
) -> Minutes:
    lines = [*transcript.kept, *transcript.redone]
    end_s = max(journal.end_s, audio_end_s)
    gaps = [
        TranscriptGap(start_s=e.start_s, end_s=e.end_s, reason=e.reason, speaker_id=e.identity)
        for e in transcript.missed
    ] + [
        TranscriptGap(
            start_s=stop.start_s,
            end_s=end_s if stop.end_s is None else stop.end_s,
            reason=_REASONS[stop.cause],
            speaker_id=stop.identity,
        )
        for stop in journal.stops
        if stop.cause in _REASONS  # The live text goes on while the disk takes no audio.
    ]
    minutes = build_minutes(
        (
            Utterance(str(number), Speaker(e.identity, e.name, e.voice), e.text, *e.span)
            for number, e in enumerate(lines)
        ),
        title=meeting.header.title,
        started_at=meeting.header.started_at,
        status=status,
        failure=failure,
        duration_s=end_s,
        attendees=[Speaker(identity, name) for identity, name in journal.names.items()],
        kept_live={str(number) for number, e in enumerate(transcript.kept) if not e.exact},
        gaps=gaps,
        speech_model=transcript.model,
        metadata=meeting.header.metadata,
        audio=MIX if (meeting.path / MIX).exists() else None,
    )
    names = meeting.read_state().names
    renamed = {each.id: names[each.id] for each in minutes.attendees if each.id in names}
    return rename_speakers(minutes, renamed) if renamed else minutes
