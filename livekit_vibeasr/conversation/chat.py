"""Reads everyone's chat messages. A session's own handler would hear only one participant's."""

import contextlib
import logging
from collections.abc import Callable

from livekit import rtc
from livekit.agents.types import TOPIC_CHAT
from livekit.agents.utils import aio, log_exceptions

from ..core.endpointing import MAX_TURN_CHARS
from ..room.consent import chat_command
from ..room.listener import RoomListener
from ..room.message_order import MessageOrder

logger = logging.getLogger(__name__)

_CONFIRMATIONS = {
    "/optout": (
        "The assistant has forgotten what you said and typed. It answers if you ask it something, "
        "and then forgets that too. Send /optin to be remembered from then on."
    ),
    "/optin": "The assistant remembers what you say and type from now on.",
}
_RECORDING_COMMANDS = "/pause", "/resume"


class RoomChat:
    """Obeys "/optout" and "/optin", and gives other messages to `on_text`.

    A room has one handler for its chat, so a `NoteTaker` gets the messages from here, through the
    listener's `chat_readers`.
    """

    def __init__(self, listener: RoomListener, on_text: Callable[[str, str], None]) -> None:
        self._listener = listener
        self._on_text = on_text
        self._tasks = aio.TaskSet()
        self._order = MessageOrder()
        self._joined: rtc.Room | None = None

    def join(self, room: rtc.Room) -> None:
        """Become the chat's handler, or raise a `ValueError` if it has one."""
        try:
            room.register_text_stream_handler(TOPIC_CHAT, self._on_stream)
        except ValueError:
            raise ValueError(
                "the room's chat has a handler already: pass RoomOptions(text_input=False), "
                "and call conversation.hear_text() from it"
            ) from None
        self._joined, self._listener.chat_readers = room, []

    async def aclose(self) -> None:
        """A recording that outlives the conversation goes on getting the chat's commands."""
        if self._joined and self._listener.chat_readers:
            self._listener.on("closed", self._leave)
        else:
            self._leave()
            await aio.cancel_and_wait(*self._tasks.tasks)

    def take(self, identity: str, text: str) -> None:
        """Act on one message."""
        if (command := chat_command(text)) not in _CONFIRMATIONS:
            if not (self._listener.chat_readers and command in _RECORDING_COMMANDS):
                self._on_text(identity, text)
        elif identity:
            self._listener.opt_outs.switch(identity, command == "/optout")
            self._tasks.create_task(self._tell([identity], _CONFIRMATIONS[command]))

    def tell_everyone(self, text: str) -> None:
        self._tasks.create_task(self._tell([], text))

    def _leave(self) -> None:
        if room := self._joined:
            self._joined = self._listener.chat_readers = None
            room.unregister_text_stream_handler(TOPIC_CHAT)

    def _on_stream(self, reader: rtc.TextStreamReader, identity: str) -> None:
        self._tasks.create_task(self._read(reader, identity))

    @log_exceptions(logger=logger)
    async def _read(self, reader: rtc.TextStreamReader, identity: str) -> None:
        text = ""
        async with self._order.reading(identity):
            async for piece in reader:
                text = (text + piece)[: 2 * MAX_TURN_CHARS]
        with contextlib.ExitStack() as readers:  # Each gets the message, even if another fails.
            readers.callback(self.take, identity, text)
            for pass_on in self._listener.chat_readers or ():
                readers.callback(pass_on, identity, text)

    @log_exceptions(logger=logger)
    async def _tell(self, identities: list[str], text: str) -> None:
        if room := self._listener.room:
            await room.local_participant.send_text(
                text, topic=TOPIC_CHAT, destination_identities=identities
            )
