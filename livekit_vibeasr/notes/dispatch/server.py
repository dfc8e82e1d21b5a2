"""`NoteTakerServer`: a LiveKit worker that keeps a bot in every room that should have one."""

import asyncio
import contextlib
import fnmatch
import logging
import math
import os
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from livekit.agents import AgentServer, JobRequest
from livekit.agents.utils import aio

from ..pending import PendingPass
from ..recording.returning import Interrupted, find_interrupted
from ..store.folder import MeetingError
from ..taker import NoteTaker, write_minutes
from .bot import AGENT_NAME_VARIABLE
from .reconciler import Reconciler
from .rooms import Rooms

logger = logging.getLogger(__name__)

PENDING_EVERY_S = 60.0

_FULL_LOAD = 0.69
"""LiveKit's server offers no job to a worker whose load is 0.7."""
_DEFAULTS: dict[str, Any] = {
    "initialize_process_timeout": 60,
    # The final pass runs in on_session_end, for which LiveKit's default is 5 minutes.
    "session_end_timeout": 4 * 3600,
    "drain_timeout": 8 * 3600,
    # Under a threshold, an idle worker would count one job that it has accepted as a full load.
    "load_threshold": math.inf,
    # A worker that gave up on LiveKit would miss every meeting after an outage.
    "max_retry": 10**9,
}


class NoteTakerServer(AgentServer):
    """An `AgentServer` for a job that starts a `NoteTaker`. docs/note-taker.md describes it.

    It takes meetings whatever the model server's load, since a recording gets its text later.

    Args:
        taker: Makes a `NoteTaker` with the directory, servers, LLM and receivers with which the
            worker finishes pending meetings. That one is never started.
        rooms: Shell-style patterns, between commas, of rooms to join with no dispatch.
        max_meetings: How many meetings it records and finishes at once.
        options: Those of `AgentServer`.
    """

    def __init__(
        self,
        taker: Callable[[], NoteTaker],
        *,
        rooms: str = "",
        max_meetings: int = 20,
        **options: Any,
    ) -> None:
        if max_meetings < 1:
            raise ValueError("max_meetings must be at least 1")
        preload = [*(options.pop("preload_modules", None) or ()), f"{__package__}.preload"]
        # LiveKit starts processes a few at a time, so in a burst the first bots would starve the
        # rest. Only on Linux are idle ones cheap, as copies of the fork server.
        num_idle = max_meetings if sys.platform == "linux" else 1
        defaults: dict[str, Any] = {"load_fnc": self._load, "num_idle_processes": num_idle}
        super().__init__(**_DEFAULTS | defaults | options, preload_modules=preload)
        self._make_taker = taker
        self._patterns = [each.strip() for each in rooms.split(",") if each.strip()]
        self._max_meetings = max_meetings
        self._accepting: set[str] = set()

    def rtc_session(self, func: Any = None, **options: Any) -> Any:
        """As `AgentServer`'s, but it needs an `agent_name`, and writes the minutes by default."""
        if not options.get("agent_name"):
            raise ValueError('a NoteTakerServer needs a name, such as agent_name="notetaker"')
        answer: Callable[[JobRequest], Awaitable[None]] = (
            options.pop("on_request", None) or JobRequest.accept
        )

        async def on_request(request: JobRequest) -> None:
            if not self._has_room():
                return await request.reject(terminate=False)
            self._accepting.add(request.id)
            try:
                await answer(request)
            finally:
                self._accepting.discard(request.id)

        options.setdefault("on_session_end", write_minutes)
        return super().rtc_session(func, on_request=on_request, **options)

    async def run(self, *, devmode: bool = False, unregistered: bool = False) -> None:
        """Raises `ValueError`, before it registers, if the note-taker's settings are wrong."""
        pending = self._make_taker().pending_pass()
        await asyncio.to_thread(pending.store.check)
        os.environ[AGENT_NAME_VARIABLE] = self._agent_name
        registered = asyncio.Event()
        self.once("worker_registered", lambda *_: registered.set())
        keeping = asyncio.create_task(self._keep_bots(pending, registered))
        try:
            await super().run(devmode=devmode, unregistered=unregistered)
        finally:
            await aio.cancel_and_wait(keeping)

    async def _keep_bots(self, pending: PendingPass, registered: asyncio.Event) -> None:
        await registered.wait()
        async with contextlib.aclosing(Rooms(self._agent_name)) as rooms:
            reconciler = Reconciler(rooms, self._matches, self._has_room, self._own_bots)
            self.on("worker_registered", lambda *_: reconciler.on_registered())
            for each in await find_interrupted(pending.store, self._agent_name):
                if each.is_recent:
                    reconciler.expect(each)

            def awaits_bot(meeting: Interrupted) -> bool:
                if reconciler.is_current and meeting.header.bot == self._agent_name:
                    return reconciler.is_going_on(meeting.header.room_name)
                return meeting.is_recent

            pending.awaits_bot = awaits_bot
            await asyncio.gather(reconciler.run(), self._finish_pending(pending))

    async def _finish_pending(self, pending: PendingPass) -> None:
        async def is_draining(_: object) -> bool:
            return self.draining

        while True:
            try:
                with contextlib.suppress(MeetingError):  # There is no directory until a meeting.
                    await pending.run(skip=is_draining)
            except Exception as error:
                logger.error("Pending meetings were not finished: %r", error)
            await asyncio.sleep(PENDING_EVERY_S)

    def _matches(self, room_name: str) -> bool:
        return any(fnmatch.fnmatchcase(room_name, pattern) for pattern in self._patterns)

    @property
    def _num_meetings(self) -> int:
        return len({each.job.id for each in self.active_jobs} | self._accepting.copy())

    def _own_bots(self) -> set[str]:
        return {each.accept_arguments.identity for each in self.active_jobs}

    def _has_room(self) -> bool:
        return not self.draining and self._num_meetings < self._max_meetings

    def _load(self) -> float:
        return _FULL_LOAD * self._num_meetings / self._max_meetings
