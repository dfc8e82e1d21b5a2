"""`vibeasr serve`: the model server."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Callable
from typing import Annotated

from typer import Context, Option

from ..core.protocol import DEFAULT_PORT
from ..engines.base import Engine
from ..engines.load import load_engine
from ..engines.voices import load_voice_printer
from ..server import Server
from ..server.access import check_exposure
from ..server.app import DEFAULT_MAX_STREAMS
from . import terminal
from .options import Device, EngineName, Model

logger = logging.getLogger(__name__)

DRAIN_TIMEOUT_S = 25.0
"""Kubernetes kills a container 30 s after its SIGTERM."""


def serve(
    context: Context,
    model: Model = None,
    engine_name: EngineName = None,
    device: Device = None,
    host: Annotated[str, Option(help="Any but loopback needs VIBEASR_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = DEFAULT_PORT,
    max_streams: Annotated[
        int, Option(min=1, help="Refuse any stream beyond this many.")
    ] = DEFAULT_MAX_STREAMS,
) -> None:
    """Run the model server. Its key, if any, is VIBEASR_API_KEY."""
    # A private server tells its parent where it is, and logs as tersely as its parent does.
    announce: Callable[[str], None] = context.obj or _log_address
    if context.obj is None:
        logging.basicConfig(force=True, format="%(asctime)s %(levelname)s %(message)s")
    api_key = os.environ.get("VIBEASR_API_KEY", "").strip() or None
    check_exposure(host, api_key)
    _check_address(host, port)
    logger.info("Loading %s", model or "the best model for this machine")
    with terminal.ending_on_ctrl_c():
        engine = load_engine(model, engine=engine_name, device=device)
    server = Server(
        engine,
        host=host,
        port=port,
        api_key=api_key,
        max_streams=max_streams,
        load_voice_printer=load_voice_printer,
    )
    asyncio.run(_serve(server, engine, announce))


def _check_address(host: str, port: int) -> None:
    """Loading a model can take minutes, so this is tried first."""
    try:
        family, *_, address = socket.getaddrinfo(host or None, port, flags=socket.AI_PASSIVE)[0]
        socket.create_server(address, family=family).close()
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise OSError(
            f"cannot listen on {host}:{port} ({cause}): choose another --port or --host"
        ) from error


async def _serve(server: Server, engine: Engine, announce: Callable[[str], None]) -> None:
    """Ctrl-C stops at once. SIGTERM first lets each stream finish its utterance."""
    terminated = asyncio.Event()
    loop = asyncio.get_running_loop()
    previous = signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(terminated.set))
    try:
        async with server:
            announce(server.url)
            await terminated.wait()
            logger.info("Draining")
            await server.drain(DRAIN_TIMEOUT_S)
    finally:
        signal.signal(signal.SIGTERM, previous)
        await engine.aclose()


def _log_address(url: str) -> None:
    logger.info("Listening on %s", url)
