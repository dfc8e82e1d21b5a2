"""One client's socket: it is always read, and what waits for the engine is bounded."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from aiohttp import WSMessage, WSMsgType, web
from pydantic import ValidationError

from ..core import protocol
from ..core.audio import SAMPLE_RATE, to_seconds
from ..core.protocol import Ack, Audio, ClientMessage, Commit, Open, Preflight, SetKeyterms
from .refusal import Refusal
from .stream import Stream

logger = logging.getLogger(__name__)

OPEN_TIMEOUT_S = 5.0
SEND_TIMEOUT_S = 5.0
HEARTBEAT_S = 30.0
ACK_SAMPLES = SAMPLE_RATE


class Connection:
    def __init__(self, request: web.Request) -> None:
        self._request = request
        self._socket = web.WebSocketResponse(
            max_msg_size=protocol.MAX_MESSAGE_BYTES,
            heartbeat=HEARTBEAT_S,
            compress=False,
            timeout=1.0,
        )
        self._inbox: asyncio.Queue[ClientMessage | Audio] = asyncio.Queue(
            protocol.MAX_WAITING_MESSAGES
        )
        self._received = 0
        self._acked = 0

    async def serve(
        self, admit: Callable[["Connection", Open], Awaitable[Stream]]
    ) -> web.WebSocketResponse:
        await self._socket.prepare(self._request)
        try:
            stream = await admit(self, await self._receive_open())
            async with contextlib.aclosing(stream):
                await self._exchange(stream)
        except Refusal as refusal:
            logger.info("Refused a stream: %s", refusal.error.code)
            await self.notify(refusal.error)
        except ConnectionError:
            pass
        except Exception as error:
            logger.exception("The engine failed")
            cause = f"the engine failed with {type(error).__name__}: see the model server's log"
            await self.notify(Refusal("engine_failed", cause).error)
        await self.close()
        return self._socket

    async def send(self, message: protocol.ServerMessage) -> None:
        try:
            async with asyncio.timeout(SEND_TIMEOUT_S):
                await self._socket.send_str(message.model_dump_json(exclude_none=True))
        except TimeoutError:
            self.abort()
            raise ConnectionResetError("the client has stopped reading") from None

    async def notify(self, message: protocol.ServerMessage) -> None:
        """Send to a client that may have gone."""
        with contextlib.suppress(ConnectionError):
            await self.send(message)

    async def close(self) -> None:
        try:
            async with asyncio.timeout(SEND_TIMEOUT_S):
                await self._socket.close()
        except TimeoutError:
            self.abort()

    def abort(self) -> None:
        if self._request.transport:
            self._request.transport.abort()

    async def _receive_open(self) -> Open:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(OPEN_TIMEOUT_S):
                if isinstance(message := _parse(await self._socket.receive()), Open):
                    return message
        raise Refusal("bad_message", f"send `open` first, within {OPEN_TIMEOUT_S:.0f} s")

    async def _exchange(self, stream: Stream) -> None:
        tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._work(stream))]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _read(self) -> None:
        while True:
            message = _parse(await self._socket.receive())
            if isinstance(message, Audio):
                self._received += len(message.pcm)
            if self._received - self._acked > protocol.MAX_UNACKED_SAMPLES or self._inbox.full():
                raise Refusal(
                    "too_fast",
                    f"stay within {to_seconds(protocol.MAX_UNACKED_SAMPLES):.0f} s of the latest "
                    f"ack, and {protocol.MAX_WAITING_MESSAGES} messages of the latest answer",
                )
            self._inbox.put_nowait(message)

    async def _work(self, stream: Stream) -> None:
        heard = 0
        while True:
            match await self._inbox.get():
                case Audio() as audio:
                    await stream.hear(audio)
                    heard += len(audio.pcm)
                    if heard - self._acked >= ACK_SAMPLES:
                        self._acked = heard
                        await self.send(Ack(samples=heard))
                    if self._inbox.empty():
                        stream.offer_interim()
                case Preflight(utterance=utterance):
                    await stream.preflight(utterance)
                case Commit(utterance=utterance):
                    await stream.commit(utterance)
                case SetKeyterms(keyterms=keyterms):
                    stream.recognizer.set_keyterms(keyterms)
                case Open():
                    raise Refusal("bad_message", "a connection carries one stream: `open` once")


def _parse(message: WSMessage) -> ClientMessage | Audio:
    try:
        if message.type is WSMsgType.BINARY:
            return Audio.unpack(message.data)
        if message.type is WSMsgType.TEXT:
            return protocol.client_messages.validate_json(message.data)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "message"
        raise Refusal("bad_message", f"{place}: {first['msg']}"[:300]) from None
    except ValueError as error:
        raise Refusal("bad_message", str(error)) from None
    raise ConnectionResetError("the client has gone")
