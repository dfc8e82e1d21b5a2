"""Takes a recorded meeting to its minutes, from wherever an earlier attempt stopped."""

import asyncio
import contextlib
import logging
import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from livekit.agents import APIError
from livekit.agents.llm import LLM
from livekit.agents.utils import aio

from ..client.servers import Endpoint
from ..stt.plugin import STT
from .composition import live_transcript, minutes_of, read_folder
from .delivery import publish
from .final_pass.run import FinalPass, PassFailed
from .minutes import Minutes, summarize
from .minutes.model import SECTIONS, Status
from .minutes.summary import context_size
from .recovery import keep_earlier_minutes, saved_minutes
from .retention import is_due
from .store.audio import RecordedAudio
from .store.folder import MeetingError, MeetingFolder, MeetingTranscript
from .store.journal import Journal
from .store.mix import has_mix, write_mix
from .store.threads import in_steps, in_thread

logger = logging.getLogger(__name__)

LIVE_NOTES_AFTER_S = 20.0
"""If the pass takes longer than this, the LLM summarises the live transcript meanwhile."""

_NOTES = {*SECTIONS, "llm", "language", "rejected", "failed_parts", "unreconciled"}


@dataclass(frozen=True)
class Finisher:
    """Finishes meetings. It holds the addresses and keys, which a folder must never hold."""

    stt: STT
    offline: Endpoint | None = None
    llm: LLM[Any] | None = None
    context_tokens: int | None = None

    def __post_init__(self) -> None:
        context_size(self.context_tokens)  # A wrong setting is refused before the meeting.

    async def finish(self, meeting: MeetingFolder, *, for_webhook: bool = False) -> Minutes:
        """Return final minutes, or failed ones that hold all that is known so far.

        Args:
            for_webhook: A webhook is owed the minutes, though the meeting may not have had one.

        Raises:
            MeetingError: The LLM failed to write a summary again.
        """
        found = await in_thread(read_folder, meeting)
        journal, transcript, earlier = found.journal, found.transcript, found.minutes
        if for_webhook:
            await in_thread(meeting.update_state, undelivered=True)
        failure = None
        if transcript is None:
            await in_thread(_begin, meeting, journal, earlier)
            transcript, failure = await self._run_pass(meeting, journal, found.recording)
            earlier = await in_thread(saved_minutes, meeting)
        else:
            await _mix(meeting, found.recording)
        status: Status = "failed" if failure else "final"
        minutes = await in_thread(minutes_of, meeting, journal, transcript, status, failure)
        if found.transcript is None and earlier and earlier.status == "final":
            if failure:
                return minutes  # A pass that is run again and fails leaves the final minutes.
            if _spoken(earlier) != _spoken(minutes):
                await in_thread(keep_earlier_minutes, meeting)
        minutes = await self._add_notes(meeting, minutes, earlier)
        return await in_thread(_conclude, meeting, minutes)

    async def _run_pass(
        self, meeting: MeetingFolder, journal: Journal, recording: RecordedAudio
    ) -> tuple[MeetingTranscript, str | None]:
        final_pass = FinalPass(meeting, journal, recording, self.stt, self.offline)
        mixing = asyncio.create_task(_mix(meeting, recording))
        noting = asyncio.create_task(self._add_live_notes(meeting))
        try:
            failure = await _failure_of(final_pass)
            reason = (
                "the offline pass is unfinished" if failure else "the offline pass could not do it"
            )
            transcript = await in_thread(final_pass.transcript.result, reason)
            if failure is None:
                await in_thread(meeting.save_final, transcript)
            await mixing
        finally:
            await aio.cancel_and_wait(mixing, noting)
        return transcript, failure

    async def _add_live_notes(self, meeting: MeetingFolder) -> None:
        await asyncio.sleep(LIVE_NOTES_AFTER_S)
        minutes = await in_thread(saved_minutes, meeting)
        if self.llm and minutes and minutes.status != "final" and not minutes.llm:
            minutes = await self._add_notes(meeting, minutes, None)
            with contextlib.suppress(OSError):  # The final minutes will say what is wrong.
                await in_thread(publish, meeting, minutes)

    async def _add_notes(
        self, meeting: MeetingFolder, minutes: Minutes, old: Minutes | None
    ) -> Minutes:
        """Add the LLM's notes. Keep `old` notes on the same lines if the new ones cover fewer."""
        header, kept = meeting.header, None
        if old and old.llm and _spoken(old) == _spoken(minutes):
            kept = minutes.model_copy(update={name: getattr(old, name) for name in _NOTES})
        if not self.llm:
            if old and old.llm and not kept:
                logger.warning(
                    "The earlier summary cites lines that have changed, and is left out: "
                    "write it again with `vibeasr minutes %s --llm-url URL --llm-model NAME`",
                    meeting.location,
                )
            return kept or minutes
        new = await summarize(
            minutes,
            self.llm,
            language=header.minutes_language,
            style=header.minutes_style,
            agenda=header.agenda or None,
            context_tokens=self.context_tokens,
        )
        if not kept or _shortfall(new) <= _shortfall(kept):
            return new
        if (await in_thread(meeting.read_state)).finished_at:
            reason = new.notes_failure or "the LLM wrote no notes"
            raise MeetingError(f"the earlier summary stays, as {reason}")
        return kept


async def _failure_of(final_pass: FinalPass) -> str | None:
    try:
        await final_pass.run()
    except APIError as error:
        return error.message
    except (PassFailed, OSError) as error:
        return str(error)
    except Exception as error:
        logger.exception("The offline pass failed")
        return f"the offline pass raised {type(error).__name__}"
    return None


async def _mix(meeting: MeetingFolder, recording: RecordedAudio) -> None:
    is_wanted = not (is_due(meeting.header) or await in_thread(has_mix, meeting, recording))
    if is_wanted and recording.tracks and not recording.missing:
        try:
            await in_steps(write_mix(meeting, recording))
        except OSError as error:
            logger.warning("The minutes in %s will play no audio: %s", meeting.path, error.strerror)


def _begin(meeting: MeetingFolder, journal: Journal, earlier: Minutes | None) -> None:
    if meeting.read_state().finished_at:  # Its final.json was deleted, to run the pass again.
        meeting.update_state(finished_at=None)
    if earlier is None:
        publish(meeting, minutes_of(meeting, journal, live_transcript(journal), "live"))


def _spoken(minutes: Minutes) -> list[tuple[str, str]]:
    return [(line.speaker_id, line.text) for line in minutes.lines]


def _shortfall(minutes: Minutes) -> tuple[bool, int, bool]:
    num_uncovered = sum(part.last_line - part.first_line + 1 for part in minutes.failed_parts)
    return not minutes.has_llm_notes, num_uncovered, bool(minutes.unreconciled)


def _conclude(meeting: MeetingFolder, minutes: Minutes) -> Minutes:
    minutes = publish(meeting, minutes)
    if minutes.status == "final":
        shutil.rmtree(meeting.progress_path, ignore_errors=True)
        meeting.update_state(
            finished_at=meeting.read_state().finished_at or datetime.now(UTC),
            notes_owed=bool(minutes.notes_failure),
        )
    return minutes
