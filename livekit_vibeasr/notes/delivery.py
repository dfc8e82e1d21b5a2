"""Saves each revision of the minutes, and owes it to every receiver until that one has it.

A debt is written to state.json before the minutes that cause it, and is cleared only after the
receiver has answered. A kill at any point can therefore repeat a delivery, but never lose one.
"""

import asyncio
import contextlib
import inspect
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from livekit.agents import APIError

from ..client import retry
from .minutes import Minutes, save_minutes
from .recovery import saved_minutes
from .store.folder import MeetingFolder
from .store.schema import State
from .store.threads import in_thread
from .webhook import Webhook

logger = logging.getLogger(__name__)

OnMinutes = Callable[[Minutes, Path], Awaitable[None] | None]
LOCAL_CALLBACK = "<local>"


class Undelivered(ConnectionError):
    """A receiver is still owed the minutes."""


def publish(meeting: MeetingFolder, minutes: Minutes) -> Minutes:
    """Save minutes, and return them as saved. Every change to them goes through here.

    If their content has changed they get the next revision number, and are owed to every receiver
    again. Live minutes are a draft, which is neither numbered nor owed.
    """
    earlier, state = saved_minutes(meeting), meeting.read_state()
    if earlier and earlier.content() == minutes.content():
        minutes = minutes.model_copy(update={"revision": earlier.revision})
    elif minutes.status != "live":
        saved = earlier.revision if earlier and earlier.status != "live" else 0
        minutes = minutes.model_copy(update={"revision": max(saved, state.revision) + 1})
        was_delivered = state.finished_at and not (state.undelivered or state.on_minutes_owed)
        # 0.1.0 kept no record of a post, so any webhook may have had the minutes that it finished.
        is_from_0_1 = state.finished_at and not state.revision
        meeting.update_state(
            revision=minutes.revision,
            posted_revision=saved if is_from_0_1 else state.posted_revision,
            only_corrections_owed=state.only_corrections_owed or bool(was_delivered),
            undelivered=state.undelivered or meeting.header.has_webhook,
            on_minutes_owed=bool(meeting.header.on_minutes),
            retry_at=None,
        )
    save_minutes(minutes, meeting.path)
    return minutes


def name_of(on_minutes: OnMinutes) -> str:
    """Name a module-level function. Any other callable is "<local>".

    A closure or a method may hold one meeting's details, such as whom to write to, so only a named
    function is ever called by one job for another job's meeting.
    """
    if inspect.isfunction(on_minutes) and on_minutes.__qualname__.isidentifier():
        return f"{Path(inspect.getfile(on_minutes)).stem}.{on_minutes.__qualname__}"
    return LOCAL_CALLBACK


@dataclass(frozen=True)
class Receivers:
    """Whom this process can give minutes to."""

    webhook: Webhook | None = None
    on_minutes: OnMinutes | None = None

    def are_owed(self, state: State) -> bool:
        return self._owes_call(state) or self._owes_post(state)

    async def deliver(self, meeting: MeetingFolder, policy: retry.RetryPolicy) -> None:
        """Give the saved minutes to each receiver that is owed them.

        Raises:
            Undelivered: One of them failed. The other was still tried.
        """
        state = await in_thread(meeting.read_state)
        if not self.are_owed(state):
            return
        await in_thread(meeting.check_not_erasing)
        if (minutes := await in_thread(saved_minutes, meeting)) is None:
            raise Undelivered("the minutes cannot be read: write them again with `vibeasr minutes`")
        if minutes.status == "live":
            return
        # A receiver may look for the files in the store, but an outage there delays no delivery.
        with contextlib.suppress(OSError):
            await in_thread(meeting.flush)
        debts: list[tuple[Callable[[], Awaitable[None]], dict[str, object]]] = []
        if self.on_minutes and self._owes_call(state):
            call = partial(_call, self.on_minutes, minutes, meeting)
            debts.append((call, {"on_minutes_owed": False}))
        if self.webhook and self._owes_post(state):
            await in_thread(meeting.update_state, undelivered=True)
            post = partial(self.webhook.post, minutes, Path(meeting.location).name)
            debts.append((post, {"undelivered": False, "posted_revision": state.revision}))
        failures = []
        for attempt, paid in debts:
            try:
                await _with_retries(attempt, policy)
            except APIError as error:
                failures.append(error.message)
            else:
                await in_thread(meeting.update_state, **paid)
        if failures:
            raise Undelivered(", and ".join(failures))

    def _owes_call(self, state: State) -> bool:
        return bool(self.on_minutes) and state.on_minutes_owed

    def _owes_post(self, state: State) -> bool:
        is_outdated = state.posted_revision is not None and state.posted_revision < state.revision
        return bool(self.webhook) and (state.undelivered or is_outdated)


async def _call(on_minutes: OnMinutes, minutes: Minutes, meeting: MeetingFolder) -> None:
    try:
        if inspect.isawaitable(result := on_minutes(minutes, meeting.path)):
            await result
    except Exception as error:
        logger.exception("on_minutes failed for %s", meeting.location)
        raise APIError(f"on_minutes raised {type(error).__name__}") from error


async def _with_retries(attempt: Callable[[], Awaitable[None]], policy: retry.RetryPolicy) -> None:
    backoff = retry.Backoff(policy)
    while True:
        try:
            return await attempt()
        except APIError as error:
            await asyncio.sleep(backoff.next_pause_s(error))
