"""Compares LiveKit's rooms with their bots, and dispatches one where it is missing.

Every worker does this by itself. If two dispatch at once, the bot that joins second leaves again.
"""

import asyncio
import json
import logging
import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from livekit import api

from ..recording.callers import without_number
from ..recording.returning import RETURN_S, Interrupted
from .rooms import API_ERRORS, Invitation, Rooms, RoomView, Standing

logger = logging.getLogger(__name__)

POLL_S = 1.5
SETTLED_POLL_S = 5.0
"""A room that has its bot, or that should have none, is looked into less often."""
MISSING_S = 3.0
"""A bot that has gone is missing after this long. One that was removed has said so by then."""
ASSIGNED_S = 7.0
JOINED_S = 20.0
"""How long a dispatch may take to list its job, which LiveKit can delay by 5 s, and its bot."""
LATECOMER_S = 3600.0
"""How long an invitation outlives a room that LiveKit closed because nobody came."""
REGISTERED_S = 60.0
"""A room that vanished within this time before the worker registered was lost in a restart."""


@dataclass
class _Memory:
    """What a room's name last stood for, since LiveKit forgets a dispatch along with its room.

    Attributes:
        people: Who was last seen there.
        lost_at: When LiveKit was first seen not to have it any more.
        kept_until: Up to this time, it passes to a room of that name with one of the same people.
        is_adopted: It has passed to the room `sid`, which has no dispatch of its own.
    """

    standing: Standing
    sid: str | None
    people: frozenset[str] = frozenset()
    had_bot: bool = False
    closes_empty_at: float = math.inf
    lost_at: float | None = None
    kept_until: float = -math.inf
    is_adopted: bool = False


@dataclass
class _Watch:
    """The timers of one room.

    Attributes:
        bot_left_at: When the room was first seen to have lost its bot.
        own_bots: Those of its bots that were this worker's jobs.
        first_seen: When each dispatch was first listed.
    """

    next_look_at: float = -math.inf
    bot_left_at: float = -math.inf
    has_bot: bool = False
    wants_bot: bool = True
    own_bots: set[str] = field(default_factory=set)
    first_seen: dict[str, float] = field(default_factory=dict)


class Reconciler:
    """Watches every room on behalf of one worker.

    Args:
        matches: Whether a room of this name should have a bot even with no dispatch.
        has_room: Whether the worker could take a job. If not, it leaves dispatching to others.
        own_bots: The identities of the worker's jobs that are running.
    """

    def __init__(
        self,
        rooms: Rooms,
        matches: Callable[[str], bool],
        has_room: Callable[[], bool],
        own_bots: Callable[[], set[str]],
    ) -> None:
        self._rooms = rooms
        self._matches = matches
        self._has_room = has_room
        self._own_bots = own_bots
        self._memories: dict[str, _Memory] = {}
        self._watches: dict[tuple[str, str], _Watch] = {}
        self.is_current = False
        """Whether LiveKit answered the last time it was asked for its rooms."""

    async def run(self) -> None:
        warned = False
        while True:
            try:
                await self.reconcile()
            except Exception as error:
                if not warned:
                    cause = None if isinstance(error, API_ERRORS) else error
                    logger.warning("LiveKit's rooms cannot be checked: %r", error, exc_info=cause)
                self.is_current = False
            warned = not self.is_current
            await asyncio.sleep(POLL_S * random.uniform(0.7, 1.3))

    def on_registered(self) -> None:
        """A worker registers again after LiveKit has restarted, and lost all of its dispatches."""
        now = time.monotonic()
        for memory in self._memories.values():
            if memory.lost_at is None or now - memory.lost_at < REGISTERED_S:
                memory.kept_until = max(memory.kept_until, now + RETURN_S)

    def expect(self, meeting: Interrupted) -> None:
        """Remember a meeting that was under way before this worker started."""
        header, until = meeting.header, time.monotonic() + RETURN_S - meeting.idle_s
        invitation, people = Invitation(json.dumps(header.metadata)), meeting.journal.names
        self._memories[header.room_name or ""] = _Memory(
            invitation, header.room_sid, frozenset(people), had_bot=True, kept_until=until
        )

    def is_going_on(self, name: str | None) -> bool:
        """Whether a bot is in a room, or may yet come back. Its name may lack a phone number."""
        now = time.monotonic()
        names = [each for (each, _), watch in self._watches.items() if watch.wants_bot]
        names += (
            each
            for each, memory in self._memories.items()
            if isinstance(memory.standing, Invitation)
            and memory.lost_at is not None
            and memory.people
            and now < max(memory.kept_until, memory.lost_at + REGISTERED_S)
        )
        return any(name in (each, without_number(each)) for each in names)

    async def reconcile(self) -> None:
        rooms = {(room.name, room.sid): room for room in await self._rooms.list()}
        self._watches = {key: self._watches.get(key) or _Watch() for key in rooms}
        names = {name for name, _ in rooms}
        for name in self._memories.keys() - names:
            self._lose(name)
        await asyncio.gather(*(self._check(room, self._watches[k]) for k, room in rooms.items()))
        self.is_current = True

    async def _check(self, room: api.Room, watch: _Watch) -> None:
        dead = watch.own_bots - self._own_bots()
        if time.monotonic() < watch.next_look_at and not dead:
            return
        try:
            view = await self._rooms.look(room.name)
            for identity in dead.intersection(view.bots):  # LiveKit would list it for 20 s more.
                await self._rooms.remove(room.name, identity)
                view.bots.remove(identity)
            watch.own_bots = self._own_bots().intersection(view.bots)
            await self._act(view, watch, self._standing(room, view))
        except API_ERRORS as error:  # Usually the room has just closed.
            logger.debug("Room %s was not checked: %r", room.sid, error)

    def _standing(self, room: api.Room, view: RoomView) -> Standing:
        standing, memory = view.standing, self._memories.get(room.name)
        if standing:
            if memory is None or memory.sid != room.sid:
                memory = self._memories[room.name] = _Memory(standing, room.sid)
            memory.standing, memory.is_adopted = standing, False
        elif not (memory and self._adopt(memory, room, view)):
            return Invitation() if self._matches(room.name) else None
        memory.lost_at, memory.kept_until = None, -math.inf
        memory.people = view.people or memory.people
        memory.had_bot |= bool(view.bots and view.people)
        memory.closes_empty_at = room.creation_time + room.empty_timeout
        return memory.standing

    def _adopt(self, memory: _Memory, room: api.Room, view: RoomView) -> bool:
        """Whether a room with no dispatch is the one that is remembered, opened again."""
        if memory.sid == room.sid and memory.is_adopted:
            return True
        self._lose(room.name)
        is_same = view.people & memory.people if memory.people else view.people
        # If the room itself is the same, its dispatch was deleted.
        if memory.sid == room.sid or not is_same or time.monotonic() >= memory.kept_until:
            return False
        memory.sid, memory.is_adopted = room.sid, True
        if isinstance(memory.standing, Invitation):
            memory.standing = Invitation(memory.standing.metadata)
        self._memories[room.name] = memory
        return True

    def _lose(self, name: str) -> None:
        memory, now = self._memories[name], time.monotonic()
        if memory.lost_at is None:
            memory.lost_at = now
            timed_out = time.time() > memory.closes_empty_at - SETTLED_POLL_S
            if timed_out and not memory.people and memory.standing != "dismissed":
                memory.kept_until = now + LATECOMER_S
        elif now > max(memory.kept_until, memory.lost_at + REGISTERED_S):
            del self._memories[name]

    async def _act(self, view: RoomView, watch: _Watch, standing: Standing) -> None:
        now = time.monotonic()
        is_settled = bool(view.bots and view.people) or not isinstance(standing, Invitation)
        watch.next_look_at = now + SETTLED_POLL_S * is_settled
        watch.first_seen = {e.id: watch.first_seen.get(e.id, now) for e in view.dispatches}
        watch.wants_bot = isinstance(standing, Invitation) and bool(view.people or view.bots)
        if watch.has_bot and not view.bots:
            watch.bot_left_at = now
        watch.has_bot = bool(view.bots)
        if standing == "dismissed":
            if not view.notes["dismissed"]:
                await self._rooms.note(view, "dismissed", str(view.latest_dispatch_ns))
            for identity in view.bots:
                await self._rooms.remove(view.name, identity)
        elif standing and view.people and self._is_missing(view, watch) and self._has_room():
            logger.info("Dispatching a bot to %r, which has none", without_number(view.name))
            memory = self._memories.get(view.name)
            had_bot = memory and memory.lost_at is None and memory.had_bot
            # A worker that has only just started has not seen the earlier bot, but sees its job.
            had_job = any(each.state.jobs for each in view.dispatches)
            is_later = had_bot or (had_job and watch.bot_left_at == -math.inf)
            await self._rooms.dispatch(view.name, standing, later_part=bool(is_later))

    def _is_missing(self, view: RoomView, watch: _Watch) -> bool:
        now = time.monotonic()
        if view.bots or now - watch.bot_left_at < MISSING_S:
            return False
        # LiveKit's clock may be ahead, but a dispatch is at least as old as we have known it.
        return all(
            max(time.time() - each.state.created_at / 1e9, now - watch.first_seen[each.id])
            >= (JOINED_S if each.state.jobs else ASSIGNED_S)
            for each in view.dispatches
            if watch.first_seen[each.id] >= watch.bot_left_at
        )
