"""Holds the server's port while its models load, which can take many minutes."""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Iterator

from aiohttp import web

from ..core.protocol import LIVE_PATH, Health


@contextlib.contextmanager
def answering_probes(host: str, port: int) -> Iterator[None]:
    """Answer 200 for liveness and 503 for all else, on a thread of its own.

    Raises:
        OSError: The address cannot be used.
    """
    with _listen(host, port) as listener, contextlib.closing(asyncio.new_event_loop()) as loop:
        loaded = asyncio.Event()
        thread = threading.Thread(target=loop.run_until_complete, args=[_answer(listener, loaded)])
        thread.start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(loaded.set)
            thread.join()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host or None, port, flags=socket.AI_PASSIVE)[0]
        return socket.create_server(address, family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise OSError(
            f"cannot listen on {host}:{port} ({cause}): choose another --port or --host"
        ) from error


async def _answer(listener: socket.socket, loaded: asyncio.Event) -> None:
    async def reply(request: web.BaseRequest) -> web.Response:
        status = 200 if request.path == LIVE_PATH else 503
        response = web.json_response(text=Health(status="loading").model_dump_json(), status=status)
        response.force_close()
        return response

    runner = web.ServerRunner(web.Server(reply, access_log=None), shutdown_timeout=1.0)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    await loaded.wait()
    await runner.cleanup()
