"""Does what meetings still owe: the final pass, the notes, delivery and removing old audio."""

import logging
import math
import os
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Any, Protocol, TypeVar

from livekit.agents.llm import LLM
from pydantic import ValidationError

from ..client import retry
from .delivery import OnMinutes, Receivers, Undelivered
from .minutes import Minutes
from .recording.returning import Interrupted
from .recovery import saved_minutes
from .retention import expire_audio, expiry_time, is_due
from .store.folder import HEADER, MeetingBusy, MeetingError, MeetingFolder
from .store.schema import Header, State
from .store.store import Store, StoredMeeting, open_store
from .store.threads import in_thread
from .webhook import Webhook

logger = logging.getLogger(__name__)

FIRST_WAIT_S = 60.0
LONGEST_WAIT_S = 6 * 3600.0
"""After each attempt that leaves something owed, a meeting waits twice as long, up to this."""

Stored = TypeVar("Stored", Header, State)


class Unfinished(ValueError):
    """A meeting's minutes are not final, or lack part of their summary."""


class Finishes(Protocol):
    """A `Finisher`, or something that makes one when it is first needed."""

    @property
    def llm(self) -> LLM[Any] | None: ...

    async def finish(self, meeting: MeetingFolder, *, for_webhook: bool = False) -> Minutes: ...


async def settle(
    meeting: MeetingFolder,
    finisher: Finishes | None,
    receivers: Receivers,
    policy: retry.RetryPolicy = retry.DELIVERY,
) -> None:
    """Write a meeting's minutes if there is a finisher, deliver them, and remove audio that is due.

    Raises:
        Unfinished: The minutes were saved and delivered, but are not whole.
        Undelivered: A receiver is still owed them.
    """
    minutes = None
    if finisher:
        state = await in_thread(meeting.read_state)
        is_first = not (state.finished_at or state.revision)
        try:
            minutes = await finisher.finish(
                meeting, for_webhook=is_first and bool(receivers.webhook)
            )
        except MeetingError:  # The earlier minutes stand, and may still be owed.
            await receivers.deliver(meeting, policy)
            raise
    try:
        await receivers.deliver(meeting, policy)
    except Undelivered:  # A correction that is owed does not keep the audio.
        await in_thread(expire_audio, meeting)
        raise
    await in_thread(expire_audio, meeting)
    if finisher and minutes:
        check_final(minutes)
        if finisher.llm and (reason := minutes.notes_failure):
            raise Unfinished(f"the transcript is final, but the summary is incomplete: {reason}")


async def deliver_minutes(
    directory: str | os.PathLike[str],
    *,
    on_minutes: OnMinutes | None = None,
    webhook: str | None = None,
) -> None:
    """Give these receivers the minutes that they are owed, by the meetings in a directory.

    Each is tried once. Meetings that are in use or have no minutes yet are passed over.

    Raises:
        Undelivered: Some are still owed. The others were delivered.
    """
    if not (on_minutes or webhook):
        raise ValueError("give on_minutes, a webhook or both")
    failures = []

    def note(location: str, error: Exception) -> None:
        if not isinstance(error, MeetingBusy):
            failures.append(f"{location}: {error}")

    receivers = Receivers(Webhook.at(webhook) if webhook else None, on_minutes)
    await PendingPass(open_store(directory), None, receivers, at_once=True, on_failure=note).run()
    if failures:
        more = f", and {len(failures) - 1} more failed" if len(failures) > 1 else ""
        raise Undelivered(f"{failures[0]}{more}")


def check_final(minutes: Minutes) -> None:
    if minutes.status != "final":
        raise Unfinished(f"the minutes are not final, and can be resumed: {minutes.failure}")


def _log_failure(location: str, error: Exception) -> None:
    if not isinstance(error, MeetingBusy):
        is_expected = isinstance(error, ValueError | OSError)
        logger.error("%s: %s", location, error, exc_info=None if is_expected else error)


@dataclass(frozen=True)
class _Listed:
    """What was read of a meeting without opening it. It holds while `entry` stays the same."""

    entry: StoredMeeting
    header: Header | None
    due_at: float


@dataclass
class PendingPass:
    """Settles every meeting in a store that owes something which this process can give.

    Keep one and `run` it periodically: it reads again only the meetings that have changed.

    Attributes:
        finisher: Without one, unfinished meetings are left alone.
        only_callback: Call `on_minutes` only for meetings that were recorded with this `name_of`.
        at_once: Ignore the wait after a failed attempt, as a person who runs a command expects.
        on_failure: Is told of each meeting that failed or was busy. The pass then goes on.
        awaits_bot: Whether a bot may yet go on with a meeting, which is then left alone.
    """

    store: Store
    finisher: Finishes | None = None
    receivers: Receivers = field(default_factory=Receivers)
    only_callback: str | None = None
    at_once: bool = False
    on_failure: Callable[[str, Exception], None] = _log_failure
    awaits_bot: Callable[[Interrupted], bool] = attrgetter("is_recent")
    _listed: dict[str, _Listed] = field(default_factory=dict, init=False)

    async def run(self, skip: Callable[[Header], Awaitable[bool]] | None = None) -> None:
        """Settle the meetings that are due, one at a time.

        Args:
            skip: Asked about each of them, just before it is opened. True passes over it.

        Raises:
            OSError, MeetingError: The store cannot be listed.
        """
        for due in await in_thread(self._due):
            if skip and due.header and await skip(due.header):
                continue
            key = due.entry.key
            try:
                interrupted = await in_thread(Interrupted.read, self.store, due.entry)
                if interrupted and self.awaits_bot(interrupted):
                    raise MeetingBusy("a bot is recording it, or may yet come back to it")
                meeting = await in_thread(self.store.open, key)
                try:
                    await self._settle(meeting)
                finally:
                    await in_thread(meeting.close)
            except Exception as error:
                self.on_failure(self.store.location(key), error)
                if not isinstance(error, MeetingBusy):  # Its state may be impossible to write.
                    self._listed[key] = _Listed(due.entry, due.header, time.time() + 3600)

    def _due(self) -> list[_Listed]:
        entries = self.store.entries()
        if not (self.finisher or self.receivers.webhook or self.receivers.on_minutes):
            entries = [entry for entry in entries if entry.has_audio]
        with ThreadPoolExecutor(16) as pool:  # An object store takes a round trip for each file.
            self._listed = {each.entry.key: each for each in pool.map(self._read, entries)}
        return [each for each in self._listed.values() if each.due_at <= time.time()]

    def _read(self, entry: StoredMeeting) -> _Listed:
        if (known := self._listed.get(entry.key)) and known.entry == entry:
            return known
        header = self._load(entry.key, HEADER, Header)
        state = self._load(entry.key, "state.json", State) or State.initial(header)
        is_expired = header and entry.has_audio and state.finished_at and is_due(header)
        if is_expired and state.debt:
            location = self.store.location(entry.key)
            logger.warning("The audio in %s is kept past its time, as %s", location, state.debt)
        return _Listed(entry, header, self._due_at(header, state, entry.has_audio))

    def _load(self, key: str, name: str, kind: type[Stored]) -> Stored | None:
        try:
            data = self.store.read(key, name) or b""
            return kind.model_validate_json(data.decode("utf-8-sig", errors="replace"))
        except (ValidationError, PermissionError):  # Opening the meeting mends or reports it.
            return None

    def _due_at(self, header: Header | None, state: State, has_audio: bool) -> float:
        """Return when there is next something to do for a meeting, as a `time.time()`."""
        wait_until = state.retry_at.timestamp() if state.retry_at and not self.at_once else 0.0
        can_deliver = state.finished_at or state.revision
        if self._must_finish(state) or (can_deliver and self._receivers_of(header).are_owed(state)):
            return wait_until
        if header and has_audio and state.finished_at and not state.debt:
            return max(wait_until, expiry_time(header))
        return math.inf

    def _must_finish(self, state: State) -> bool:
        if self.finisher is None:
            return False
        return not state.finished_at or (state.notes_owed and self.finisher.llm is not None)

    def _receivers_of(self, header: Header | None) -> Receivers:
        if self.only_callback and not (header and header.on_minutes == self.only_callback):
            return Receivers(self.receivers.webhook)
        return self.receivers

    async def _settle(self, meeting: MeetingFolder) -> None:
        state = await in_thread(meeting.read_state)
        has_minutes = await in_thread(saved_minutes, meeting) is not None
        # The wait is saved first, so that a meeting which kills its worker waits too. But a lost
        # state.json must stay missing until the finisher has restored the names from the minutes.
        if meeting.state_path.exists() or not has_minutes:
            await in_thread(_postpone, meeting, state)
        finisher = self.finisher if self._must_finish(state) or not has_minutes else None
        try:
            await settle(meeting, finisher, self._receivers_of(meeting.header), retry.ONCE)
        except Exception:
            await in_thread(_postpone, meeting, state)
            raise
        after = (await in_thread(meeting.read_state)).model_copy(update={"retry_at": None})
        if self._due_at(meeting.header, after, meeting.audio_path.exists()) > time.time():
            await in_thread(meeting.update_state, retry_at=None, attempts=0)


def _postpone(meeting: MeetingFolder, before: State) -> None:
    wait_s = min(FIRST_WAIT_S * 2 ** min(before.attempts, 16), LONGEST_WAIT_S)
    retry_at = datetime.now(UTC) + timedelta(seconds=wait_s)
    meeting.update_state(retry_at=retry_at, attempts=before.attempts + 1)
