"""Accepts connections, and closes idle ones so that they cannot use up the process's files.

A connection is idle unless it carries an admitted stream or a transcription job. So one that has
not finished its request, has sent no `open`, or has no key is always idle.

asyncio's own server is not used, since it accepts its whole backlog before any connection can be
closed, and logs a traceback for each one that it has no file for.
"""

import asyncio
import contextlib
import errno
import logging
import math
import os
import socket
from collections.abc import Iterator

from aiohttp import web
from aiohttp.typedefs import Handler

logger = logging.getLogger(__name__)

FIRST_REQUEST_S = 10.0
KEEP_ALIVE_S = 75.0
"""Longer than the 60 s for which common load balancers keep an idle connection."""
SWEEP_S = 1.0

BACKLOG = 1024
FILE_SHARE = 0.75
"""Beyond this share of the limit on open files, a new connection closes the longest idle one."""
MIN_IDLE = 32
"""This many idle connections are always kept, so that a new one has time to send its request."""
ACCEPT_RETRY_S = 0.1
WARN_EVERY_S = 60.0


class SocketAcceptor:
    """Owns the listening sockets, and the time at which each idle connection is closed."""

    def __init__(self) -> None:
        self._listening: list[socket.socket] = []
        self._close_at: dict[asyncio.Transport, float] = {}  # The longest idle comes first.
        self._warned_at = -math.inf

    async def listen(self, host: str, port: int) -> int:
        """Listen on every address of the host, and return the port."""
        loop = asyncio.get_running_loop()
        bound = await loop.create_server(asyncio.Protocol, host, port, start_serving=False)
        with contextlib.closing(bound):
            self._listening = [listening.dup() for listening in bound.sockets]
        for listening in self._listening:
            listening.listen(BACKLOG)
        return int(self._listening[0].getsockname()[1])

    async def run(self, http: web.Server) -> None:
        async with asyncio.TaskGroup() as tasks:
            for listening in self._listening:
                tasks.create_task(self._accept(listening, http))
            while True:
                await asyncio.sleep(SWEEP_S)
                self._close_expired()

    def close(self) -> None:
        """Give up the port. Call this once `run` has ended."""
        for listening in self._listening:
            listening.close()

    @web.middleware
    async def keep_alive(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._mark_idle(request.transport, KEEP_ALIVE_S)
        return await handler(request)

    @contextlib.contextmanager
    def in_use(self, request: web.Request) -> Iterator[None]:
        """Keep a request's connection open. The caller must limit how many are kept."""
        if request.transport:
            self._close_at.pop(request.transport, None)
        try:
            yield
        finally:
            self._mark_idle(request.transport, KEEP_ALIVE_S)

    async def _accept(self, listening: socket.socket, http: web.Server) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                accepted, _ = await loop.sock_accept(listening)
                transport, _ = await loop.connect_accepted_socket(http, accepted)
            except OSError as error:
                if error.errno != errno.ECONNABORTED:
                    self._warn(f"Cannot accept a connection ({error.strerror})")
                    self._close_longest_idle(keep=0)
                    await asyncio.sleep(ACCEPT_RETRY_S)
            else:
                self._mark_idle(transport, FIRST_REQUEST_S)
                if 0 < FILE_SHARE * (max_files := _max_files()) < len(http.connections):
                    self._warn(f"Near the limit of {max_files} open files")
                    self._close_longest_idle(keep=MIN_IDLE)

    def _mark_idle(self, transport: asyncio.Transport | None, timeout_s: float) -> None:
        if transport:
            self._close_at.pop(transport, None)
            self._close_at[transport] = asyncio.get_running_loop().time() + timeout_s

    def _close_expired(self) -> None:
        now = asyncio.get_running_loop().time()
        for transport, close_at in list(self._close_at.items()):
            if close_at <= now or _is_closed(transport):
                self._close(transport)

    def _close_longest_idle(self, keep: int) -> None:
        idle = [transport for transport in self._close_at if not _is_closed(transport)]
        if len(idle) > keep:
            self._close(idle[0])

    def _close(self, transport: asyncio.Transport) -> None:
        del self._close_at[transport]
        if not _is_closed(transport):
            transport.abort()

    def _warn(self, cause: str) -> None:
        if (now := asyncio.get_running_loop().time()) - self._warned_at >= WARN_EVERY_S:
            self._warned_at = now
            logger.warning("%s: closing idle connections. Raise `ulimit -n` to hold more", cause)


def _is_closed(transport: asyncio.Transport) -> bool:
    """A transport that is closing stays open until it has sent the end of its reply."""
    return transport.is_closing() and not transport.get_write_buffer_size()


def _max_files() -> int:
    """The limit on open files, or -1 where there is none."""
    return os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
