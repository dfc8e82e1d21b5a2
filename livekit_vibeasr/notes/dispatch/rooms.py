"""What LiveKit knows of a room's bots. All workers read it, so none needs to hear from another.

Besides real dispatches, a room's list holds notes: dispatches to agent names that no worker has.
They last as long as the room does, and its participants can neither see nor change them.
"""

import contextlib
from dataclasses import dataclass
from typing import Literal

import aiohttp
from livekit import api
from livekit.agents.types import ATTRIBUTE_AGENT_NAME

API_ERRORS = (aiohttp.ClientError, TimeoutError, api.TwirpError)

_TIMEOUT = aiohttp.ClientTimeout(total=5)
_REPLACES = "vibeasr.replaces"
"""Marks a worker's own dispatch. It holds the id of the operator's, if there was one."""
_LATER_PART = "vibeasr.later_part"
_Kind = api.ParticipantInfo.Kind
_PEOPLE = _Kind.STANDARD, _Kind.SIP, _Kind.CONNECTOR

Topic = Literal["dismissed", "consent"]


@dataclass(frozen=True)
class Invitation:
    """Why a room should have a bot: the metadata to give it, and any operator's dispatch."""

    metadata: str = ""
    dispatch_id: str = ""


Standing = Invitation | Literal["dismissed"] | None


@dataclass(frozen=True)
class RoomView:
    """One look at a room.

    Attributes:
        people: The identities of those whom a listener hears by default.
        bots: The identities of our bots, in order of joining.
        dispatches: Those of our agent name, oldest first.
        notes: Oldest first.
    """

    name: str
    people: frozenset[str]
    bots: list[str]
    dispatches: list[api.AgentDispatch]
    notes: dict[Topic, list[api.AgentDispatch]]

    @property
    def standing(self) -> Standing:
        """A dismissal cancels the dispatches up to a time, so a later one invites the bot back."""
        dismissed_to = max((int(note.metadata) for note in self.notes["dismissed"]), default=-1)
        for dispatch in reversed(self.dispatches):
            if _REPLACES not in dispatch.attributes and dispatch.state.created_at > dismissed_to:
                return Invitation(dispatch.metadata, dispatch.id)
        if self.notes["dismissed"]:
            return "dismissed"
        if not self.dispatches:
            return None
        last = self.dispatches[-1]
        # If it replaces an operator's dispatch, that one has been deleted.
        return "dismissed" if last.attributes[_REPLACES] else Invitation(last.metadata)

    @property
    def latest_dispatch_ns(self) -> int:
        return self.dispatches[-1].state.created_at if self.dispatches else 0

    def is_later_part(self, dispatch_id: str) -> bool:
        """Whether a dispatch follows a bot that was lost, or one that was sent out."""
        is_marked = any(
            e.id == dispatch_id and _LATER_PART in e.attributes for e in self.dispatches
        )
        return is_marked or bool(self.notes["dismissed"])


class Rooms:
    """LiveKit's API, as one agent name sees it. Every call may raise one of `API_ERRORS`."""

    def __init__(self, agent_name: str) -> None:
        self.agent_name = agent_name
        # A worker puts its URL and keys in the environment, for itself and its jobs.
        self._api = api.LiveKitAPI(timeout=_TIMEOUT)

    async def aclose(self) -> None:
        await self._api.aclose()

    async def list(self, *names: str) -> list[api.Room]:
        return [*(await self._api.room.list_rooms(api.ListRoomsRequest(names=names))).rooms]

    async def look(self, name: str) -> RoomView:
        """The dispatches are read last, so that every bot's own is among them."""
        reply = await self._api.room.list_participants(api.ListParticipantsRequest(room=name))
        present = sorted(reply.participants, key=lambda each: (each.joined_at_ms, each.identity))
        listed = await self._api.agent_dispatch.list_dispatch(name)
        listed.sort(key=lambda each: each.state.created_at)
        topics: tuple[Topic, ...] = "dismissed", "consent"
        return RoomView(
            name,
            frozenset(e.identity for e in present if e.kind in _PEOPLE and not e.permission.hidden),
            [
                each.identity
                for each in present
                if each.kind == _Kind.AGENT
                and each.attributes.get(ATTRIBUTE_AGENT_NAME) == self.agent_name
            ],
            [each for each in listed if each.agent_name == self.agent_name],
            {t: [e for e in listed if e.agent_name == f"{self.agent_name}.{t}"] for t in topics},
        )

    async def dispatch(self, room: str, invitation: Invitation, *, later_part: bool) -> None:
        attributes = {_REPLACES: invitation.dispatch_id} | (
            {_LATER_PART: "1"} if later_part else {}
        )
        await self._api.agent_dispatch.create_dispatch(
            api.CreateAgentDispatchRequest(
                agent_name=self.agent_name,
                room=room,
                metadata=invitation.metadata,
                attributes=attributes,
            )
        )

    async def note(self, view: RoomView, topic: Topic, text: str) -> None:
        """Replace a note. It takes a view, because a dispatch would reopen a room that closed."""
        await self._api.agent_dispatch.create_dispatch(
            api.CreateAgentDispatchRequest(
                agent_name=f"{self.agent_name}.{topic}", room=view.name, metadata=text
            )
        )
        if topic == "consent":
            for old in view.notes[topic]:
                with contextlib.suppress(api.TwirpError):
                    await self._api.agent_dispatch.delete_dispatch(old.id, view.name)

    async def remove(self, room: str, identity: str) -> None:
        who = api.RoomParticipantIdentity(room=room, identity=identity)
        await self._api.room.remove_participant(who)
