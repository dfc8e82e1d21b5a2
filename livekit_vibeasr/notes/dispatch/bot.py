"""A job's part: it leaves a room that has a bot already, and tells workers if it is sent out."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable
from typing import Literal

from livekit import rtc
from livekit.agents import JobContext
from livekit.agents.utils import aio

from ..recording.returning import Consent
from .rooms import API_ERRORS, Rooms, RoomView

logger = logging.getLogger(__name__)

AGENT_NAME_VARIABLE = "_VIBEASR_BOT"
"""A `NoteTakerServer` sets this, so that its jobs know that another would take their place."""

POLL_S = 0.5
_DISCONNECTED_S = 3.0
"""LiveKit may tell a job to end before it tells the job's room why."""

Ending = Literal["over", "dismissed", "interrupted"]


class Bot:
    """One job of a `NoteTakerServer`, in its room.

    Attributes:
        is_later_part: An earlier bot has heard some of this meeting.
        consent: What an earlier bot had been asked not to record.
    """

    def __init__(self, job: JobContext) -> None:
        self.agent_name = job.job.agent_name
        self.is_later_part = False
        self.consent = Consent()
        self._noted = Consent()
        self._job = job
        self._rooms = Rooms(self.agent_name)
        self._known_to_ns = 0
        self._must_check = self._is_dismissed = self._has_read_consent = False
        self._reason: rtc.DisconnectReason.ValueType | None = None
        self._disconnected = asyncio.Event()
        self._tasks = aio.TaskSet()
        job.room.on("disconnected", self._on_disconnected)
        job.room.on("reconnected", self._check_again)
        job.room.on("participant_connected", self._check_again)
        job.add_shutdown_callback(self.aclose)

    @classmethod
    def of(cls, job: JobContext) -> "Bot | None":
        is_ours = not job.is_fake_job() and os.environ.get(AGENT_NAME_VARIABLE)
        return cls(job) if is_ours == job.job.agent_name else None

    async def join(self) -> bool:
        """Return whether to record. If LiveKit cannot be asked, it is asked again later."""
        await self._job.connect()
        try:
            view = await self._look()
        except API_ERRORS:
            self._must_check = True
            return True
        self.is_later_part = view.is_later_part(self._job.job.dispatch_id)
        self.consent = self._read_consent(view)
        return self._may_stay(view)

    def watch(self, consent: Callable[[], Consent | None], obey: Callable[[Consent], None]) -> None:
        """Go on checking for another bot, and keep the consent in LiveKit for the next one.

        Args:
            obey: Is given an earlier bot's consent, if `join` could not read it.
        """
        self._tasks.create_task(self._watch(consent, obey))

    async def _dismiss(self) -> None:
        """Keep every worker's bots out of this room, until it is dispatched again."""
        self._is_dismissed = True
        for _ in range(3):
            with contextlib.suppress(*API_ERRORS):
                view = await self._rooms.look(self._job.job.room.name)
                # A dispatch that came since the last check is a new invitation.
                known_to_ns = self._known_to_ns or view.latest_dispatch_ns
                return await self._rooms.note(view, "dismissed", str(known_to_ns))
        logger.error("The workers could not be told to stay out of this room")

    async def leave(self) -> None:
        await self._dismiss()
        self._job.shutdown("the note-taker was told to leave")

    async def ending(self) -> Ending:
        """Say why the job is ending. After an interruption, another bot will take over."""
        room, has_people = self._job.room, True
        if room.isconnected() and not self._is_dismissed:
            with contextlib.suppress(*API_ERRORS):
                has_people = await self._inquire()
        if self._is_dismissed:
            return "dismissed"
        closed = rtc.DisconnectReason.ROOM_DELETED, rtc.DisconnectReason.ROOM_CLOSED
        is_over = self._reason in closed or (room.isconnected() and not has_people)
        return "over" if is_over else "interrupted"

    async def aclose(self) -> None:
        self._disconnected.set()
        await asyncio.gather(*self._tasks.tasks, return_exceptions=True)
        await self._rooms.aclose()

    async def _inquire(self) -> bool:
        """Find out whether the bot was sent out, and return whether people are in the room."""
        job = self._job.job
        listed = await self._rooms.list(job.room.name)
        view = await self._rooms.look(job.room.name) if listed else None
        if view is None or self._job.room.local_participant.identity not in view.bots:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._disconnected.wait(), _DISCONNECTED_S)
        elif listed[0].sid == job.room.sid and all(
            e.id != job.dispatch_id for e in view.dispatches
        ):
            await self._dismiss()
        return view is None or bool(view.people)

    async def _look(self) -> RoomView:
        view = await self._rooms.look(self._job.job.room.name)
        if not self._is_dismissed:
            self._known_to_ns = view.latest_dispatch_ns
        return view

    def _read_consent(self, view: RoomView) -> Consent:
        self._has_read_consent = True
        if notes := view.notes["consent"]:
            self._noted = Consent.model_validate_json(notes[-1].metadata)
        return self._noted

    def _may_stay(self, view: RoomView) -> bool:
        me = self._job.room.local_participant.identity
        if view.standing == "dismissed":
            self._is_dismissed, reason = True, "the note-taker was sent out of this room"
        elif me in view.bots[1:]:
            reason = "the room has a note-taker already"
        else:
            self._must_check |= me not in view.bots
            return True
        logger.info("Leaving, as %s", reason)
        self._job.shutdown(reason)
        return False

    async def _watch(
        self, consent: Callable[[], Consent | None], obey: Callable[[Consent], None]
    ) -> None:
        while not self._disconnected.is_set():
            current = consent() or self._noted
            if self._must_check or current != self._noted:
                try:
                    self._must_check = False
                    if not self._may_stay(view := await self._look()):
                        return
                    if not self._has_read_consent:
                        obey(self._read_consent(view))
                        current = consent() or self._noted
                    if current != self._noted or not (view.notes["consent"] or current.is_full):
                        await self._rooms.note(view, "consent", current.model_dump_json())
                        self._noted = current
                except API_ERRORS:
                    self._must_check = True
            await asyncio.sleep(POLL_S)

    def _check_again(self, who: rtc.RemoteParticipant | None = None) -> None:
        self._must_check |= who is None or who.kind == rtc.ParticipantKind.PARTICIPANT_KIND_AGENT

    def _on_disconnected(self, reason: rtc.DisconnectReason.ValueType) -> None:
        self._reason = reason
        if reason == rtc.DisconnectReason.PARTICIPANT_REMOVED and not self._is_dismissed:
            self._is_dismissed = True
            self._tasks.create_task(self._dismiss())
        self._disconnected.set()
