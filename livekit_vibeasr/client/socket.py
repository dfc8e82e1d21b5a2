"""One connection to the model server. Every failure leaves it as an `APIError`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
from livekit.agents import (
    APIConnectionError,
    APIConnectOptions,
    APIError,
    APIStatusError,
    APITimeoutError,
)

from ..core import protocol
from ..core.protocol import Audio, ClientMessage, Error, Open, Ready, ServerMessage
from .servers import Endpoint

_REMEDIES = {
    403: "check any proxy in between",
    404: f"check that it is `vibeasr serve`, with protocol version {protocol.VERSION}",
    503: "it is loading or stopping, or its engine has failed, so wait or see its log",
}


class EngineFailed(APIError):
    """The model failed on the oldest unanswered audio, or its answer makes no sense."""


class ConnectionLost(APIConnectionError):
    """Something was listening, and the connection then broke."""


class Socket:
    """Sends and receives the protocol's messages on an open WebSocket."""

    ready: Ready

    def __init__(self, socket: aiohttp.ClientWebSocketResponse, endpoint: Endpoint) -> None:
        self._socket = socket
        self._endpoint = endpoint

    async def send(self, message: ClientMessage | Audio) -> None:
        if isinstance(message, Audio):
            await self._socket.send_bytes(message.pack())
        else:
            await self._socket.send_str(message.model_dump_json())

    async def receive(self) -> ServerMessage:
        frame = await self._socket.receive()
        if frame.type is not aiohttp.WSMsgType.TEXT:
            if isinstance(frame.data, aiohttp.WebSocketError):
                raise ValueError(frame.data)
            raise self._socket.exception() or ConnectionResetError("it closed the connection")
        message = protocol.server_messages.validate_json(frame.data)
        if isinstance(message, Error):
            kind = EngineFailed if message.code == "engine_failed" else APIError
            raise kind(
                f"the model server at {self._endpoint} says: {message.message}",
                body={"code": message.code},
                retryable=message.retry,
            )
        return message

    def nonsense(self, error: Exception) -> EngineFailed:
        return EngineFailed(_misunderstood(error, f"the model server at {self._endpoint}"))


@asynccontextmanager
async def connect(
    endpoint: Endpoint, opening: Open, options: APIConnectOptions
) -> AsyncIterator[Socket]:
    """Open a stream. Whatever is raised while it is open is translated too."""
    aborts = AsyncExitStack()

    async def abort_at_exit(_: object, __: object, request: aiohttp.TraceRequestEndParams) -> None:
        # aiohttp's own close waits, with no limit, for the peer to read what is unsent.
        aborts.callback(request.response.close)
        if (connection := request.response.connection) and connection.transport:
            aborts.callback(connection.transport.abort)

    tracing = aiohttp.TraceConfig()
    tracing.on_request_end.append(abort_at_exit)
    try:
        async with aiohttp.ClientSession(trace_configs=[tracing]) as session, aborts:
            async with asyncio.timeout(options.timeout):
                # aiohttp waits half as long again for the answer to a ping.
                raw = await session.ws_connect(
                    endpoint.at(protocol.STREAM_PATH),
                    headers=endpoint.headers,
                    heartbeat=options.liveness_timeout * 2 / 3,
                )
                socket = Socket(raw, endpoint)
                await socket.send(opening)
                if not isinstance(ready := await socket.receive(), Ready):
                    raise ValueError("its first message was not `ready`")
                if ready.voice_encoder and not ready.voice_calibration:
                    raise APIError(
                        f"the model server at {endpoint} sends no calibration for its voice "
                        "encoder: upgrade it to use a shared microphone",
                        retryable=False,
                    )
                socket.ready = ready
            yield socket
    except APIError:
        raise
    except Exception as error:
        # With no cause chained, LiveKit's last error after its retries quotes this message.
        raise _explain(error, endpoint) from None


def _explain(error: Exception, endpoint: Endpoint) -> APIError:
    server = f"the model server at {endpoint}"
    if isinstance(error, aiohttp.ClientResponseError):
        remedies = _REMEDIES | {401: f"give its key in {endpoint.key_setting}"}
        remedy = remedies.get(error.status, "check that it is `vibeasr serve`, and running")
        return APIStatusError(
            f"{server} answered HTTP {error.status}: {remedy}", status_code=error.status
        )
    if isinstance(error, TimeoutError):
        return APITimeoutError(
            f"{server} did not answer in time: check its load, or raise conn_options.timeout"
        )
    if isinstance(error, aiohttp.ClientConnectorError):
        return APIConnectionError(
            f"cannot reach {server} ({error.os_error.strerror or type(error).__name__}): "
            "start it with `vibeasr serve`, or correct url= or VIBEASR_URL"
        )
    if isinstance(error, aiohttp.ClientError | OSError):
        return ConnectionLost(
            f"lost {server} ({type(error).__name__}): check its log and the network"
        )
    return APIConnectionError(_misunderstood(error, server))


def _misunderstood(error: Exception, server: str) -> str:
    cause = str(error).partition("\n")[0]
    return f"cannot understand {server} ({cause}): run the same version on both sides"
