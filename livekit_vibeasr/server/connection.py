"""One client's WebSocket, with the limits on what it may send."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from aiohttp import WSMessage, WSMsgType, web
from pydantic import ValidationError

from ..core import protocol
from ..core.audio import SAMPLE_RATE, to_seconds
from ..core.protocol import Ack, Audio, ClientMessage, Commit, Open, Preflight, SetKeyterms
from .metrics import Metrics
from .refusal import Refusal
from .scheduler import now
from .stream import Stream

logger = logging.getLogger(__name__)

OPEN_TIMEOUT_S = 5.0
SEND_TIMEOUT_S = 5.0
HEARTBEAT_S = 30.0
ACK_SAMPLES = SAMPLE_RATE


class MessageRate:
    """Limits one connection's messages, with a token bucket that both time and audio fill."""

    def __init__(self, now_s: float) -> None:
        self._allowance = float(protocol.MAX_MESSAGE_BURST)
        self._counted_s = now_s

    def earn(self, num_samples: int) -> None:
        self._allowance += num_samples / protocol.SAMPLES_PER_MESSAGE

    def spend(self, now_s: float) -> None:
        earned = (now_s - self._counted_s) * protocol.MESSAGES_PER_S
        self._allowance = min(self._allowance + earned, protocol.MAX_MESSAGE_BURST) - 1
        self._counted_s = now_s
        if self._allowance < 0:
            raise Refusal(
                "too_fast",
                f"send at most {protocol.MESSAGES_PER_S} messages a second, and one more for "
                f"each {to_seconds(protocol.SAMPLES_PER_MESSAGE) * 1000:.0f} ms of audio",
            )


class Connection:
    """Reads a client's messages into a bounded queue, and hands them to its `Stream` in order."""

    def __init__(self, request: web.Request, metrics: Metrics) -> None:
        self._request = request
        self._metrics = metrics
        self._socket = web.WebSocketResponse(
            max_msg_size=protocol.MAX_MESSAGE_BYTES,
            heartbeat=HEARTBEAT_S,
            autoping=False,  # Pings count against the rate.
            compress=False,
            timeout=1.0,
        )
        self._inbox: asyncio.Queue[tuple[ClientMessage | Audio, float]] = asyncio.Queue(
            protocol.MAX_WAITING_MESSAGES
        )
        self._rate = MessageRate(now())
        self._evicted: asyncio.Future[Refusal] = asyncio.get_running_loop().create_future()
        self._received = 0
        self._acked = 0

    async def serve(
        self, admit: Callable[["Connection", Open], AbstractAsyncContextManager[Stream]]
    ) -> web.WebSocketResponse:
        await self._socket.prepare(self._request)
        try:
            async with admit(self, await self._receive_open()) as stream:
                await self._exchange(stream)
        except Refusal as refusal:
            await self._refuse(refusal)
        except ConnectionError:
            pass
        except Exception as error:
            logger.exception("The engine failed")
            cause = f"the engine failed with {type(error).__name__}: see the model server's log"
            await self._refuse(Refusal("engine_failed", cause))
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

    def evict(self, refusal: Refusal) -> None:
        """End the stream now, whatever it is waiting for."""
        if not self._evicted.done():
            self._evicted.set_result(refusal)

    async def _refuse(self, refusal: Refusal) -> None:
        code = refusal.error.code
        self._metrics.errors[code].inc()
        # Clients of a full server all keep trying.
        level = logging.DEBUG if code == "at_capacity" else logging.INFO
        logger.log(level, "Refused a stream: %s", code)
        await self.notify(refusal.error)

    async def _receive(self) -> ClientMessage | Audio:
        while True:
            frame = await self._socket.receive()
            self._rate.spend(now())
            if frame.type is WSMsgType.PING:
                await self._socket.pong(frame.data)
            elif frame.type is not WSMsgType.PONG:
                return _parse(frame)

    async def _receive_open(self) -> Open:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(OPEN_TIMEOUT_S):
                if isinstance(message := await self._receive(), Open):
                    return message
        raise Refusal("bad_message", f"send `open` first, within {OPEN_TIMEOUT_S:.0f} s")

    async def _exchange(self, stream: Stream) -> None:
        """Read and work until either fails or the stream is evicted, and raise the first cause."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._read())
                tasks.create_task(self._work(stream))
                raise await self._evicted
        except ExceptionGroup as errors:
            cause = errors.exceptions[0]
        raise cause

    async def _read(self) -> None:
        while True:
            message = await self._receive()
            if isinstance(message, Audio):
                self._received += len(message.pcm)
                self._rate.earn(len(message.pcm))
            if self._received - self._acked > protocol.MAX_UNACKED_SAMPLES or self._inbox.full():
                raise Refusal(
                    "too_fast",
                    f"stay within {to_seconds(protocol.MAX_UNACKED_SAMPLES):.0f} s of the latest "
                    f"ack, and {protocol.MAX_WAITING_MESSAGES} messages of the latest answer",
                )
            self._inbox.put_nowait((message, now()))

    async def _work(self, stream: Stream) -> None:
        heard = 0
        while True:
            message, received_at = await self._inbox.get()
            match message:
                case Audio() as audio:
                    await stream.hear(audio)
                    heard += len(audio.pcm)
                    if heard - self._acked >= ACK_SAMPLES:
                        self._acked = heard
                        await self.send(Ack(samples=heard))
                    if self._inbox.empty():
                        stream.offer_interim()
                case Preflight(utterance=utterance, speech=speech):
                    await stream.preflight(utterance, speech)
                case Commit(utterance=utterance, speech=speech):
                    await stream.commit(utterance, received_at, speech)
                case SetKeyterms(keyterms=keyterms):
                    stream.set_keyterms(keyterms)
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
