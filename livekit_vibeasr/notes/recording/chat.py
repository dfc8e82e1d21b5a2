"""The room's chat: its commands, and the messages that go into the minutes."""

import asyncio
import contextlib
from collections.abc import Callable, Collection

from livekit import rtc
from livekit.agents.utils import aio

from ...room.consent import chat_command
from ...room.message_order import MessageOrder
from . import notice as notices
from .recorder import Recorder
from .tap import Tap

MAX_MESSAGE_CHARS = 10_000
READ_TIMEOUT_S = 30.0
JOINING_S = 3.0
"""A message can arrive before the room has been told that its sender joined."""

APPLICATION = ""
"""Stands for the code that holds the `NoteTaker`, as no participant's identity is empty."""


class Pause:
    """Who has paused the recording. It resumes once each of them has resumed or left."""

    def __init__(self, on_change: Callable[[bool], None]) -> None:
        """`on_change` is called whenever the holders change, with whether it was paused before."""
        self.holders: frozenset[str] = frozenset()
        self._on_change = on_change

    def hold(self, identity: str) -> None:
        self._set(self.holders | {identity})

    def release(self, identity: str, present: Collection[str]) -> None:
        self._set((self.holders - {identity}) & {APPLICATION, *present})

    def clear(self) -> None:
        self._set(frozenset())

    def _set(self, holders: frozenset[str]) -> None:
        before, self.holders = self.holders, holders
        if before != holders:
            self._on_change(bool(before))


class ChatTap(Tap):
    """Obeys commands from anyone but an agent, and journals what those who are heard type."""

    def __init__(
        self,
        room: rtc.Room,
        recorder: Recorder,
        pause: Pause,
        notice: notices.Notice,
    ) -> None:
        super().__init__(recorder)
        self._room = room
        self._pause = pause
        self._notice = notice
        self._reading = aio.TaskSet()
        self._order = MessageOrder()
        left = recorder.opt_outs.disconnected
        self._on(room, "participant_disconnected", lambda who: left(who.identity))

    def listen(self) -> bool:
        """Take the chat's messages, unless other code does: a room has one handler for a topic."""
        try:
            self._room.register_text_stream_handler(notices.CHAT_TOPIC, self._on_stream)
        except ValueError:
            return False
        self._subscriptions.callback(self._room.unregister_text_stream_handler, notices.CHAT_TOPIC)
        return True

    async def aclose(self) -> None:
        await super().aclose()
        if self._reading.tasks:
            await asyncio.wait(self._reading.tasks, timeout=1.0)
            await aio.cancel_and_wait(*self._reading.tasks)

    def add_message(self, identity: str, text: str) -> None:
        present = self._room.remote_participants
        sender = present.get(identity)
        if not identity or (sender and sender.kind == rtc.ParticipantKind.PARTICIPANT_KIND_AGENT):
            return
        match chat_command(text):
            case "/optout":
                self._recorder.opt_outs.switch(identity, True)
                self._notice.tell(identity, notices.OPTED_OUT)
            case "/optin":
                self._recorder.opt_outs.switch(identity, False)
                self._notice.tell(identity, notices.OPTED_IN)
            case "/pause":
                self._pause.hold(identity)
            case "/resume":
                self._pause.release(identity, present)
                if self._pause.holders:
                    self._notice.tell(identity, notices.STILL_PAUSED)
            case _ if text.strip():
                if len(text) > MAX_MESSAGE_CHARS:
                    text = f"{text[:MAX_MESSAGE_CHARS]} [cut at {MAX_MESSAGE_CHARS:,} characters]"
                self._recorder.add_typed(identity, text)

    def _on_stream(self, reader: rtc.TextStreamReader, identity: str) -> None:
        self._reading.create_task(self._read(reader, identity))

    async def _read(self, reader: rtc.TextStreamReader, identity: str) -> None:
        with self.guard(), contextlib.closing(reader):
            async with self._order.reading(identity):
                text = await _read_text(reader)
                await self._wait_until_joined(identity)
            self.add_message(identity, text)

    async def _wait_until_joined(self, identity: str) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(JOINING_S):
                while not (
                    self._recorder.knows(identity) or identity in self._room.remote_participants
                ):
                    await asyncio.sleep(0.02)


async def _read_text(reader: rtc.TextStreamReader) -> str:
    """Return what came, even of a message that is too long or is broken off."""
    text = ""
    with contextlib.suppress(TimeoutError, rtc.data_stream.StreamError):
        async with asyncio.timeout(READ_TIMEOUT_S):
            async for chunk in reader:
                if len(text := text + chunk) > MAX_MESSAGE_CHARS:
                    break
    return text
