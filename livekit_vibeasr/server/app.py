"""The server's routes, its admission of streams, and its start and stop."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Self

from aiohttp import web
from yarl import URL

from ..core.offline import MODELS_PATH, TRANSCRIPTIONS_PATH, ModelList, ServedModel
from ..core.protocol import DEFAULT_PORT, STREAM_PATH, Drain, ModelInfo, Open, Ready
from ..engines.base import Engine, ModelError, OfflineEngine, VoicePrinter
from . import access
from .connection import Connection
from .refusal import Refusal
from .stream import Stream
from .transcriptions import Transcriptions

DEFAULT_MAX_STREAMS = 500


class Server:
    """Serves loaded engines, which stay the caller's to close.

    Args:
        engine: The model for live streams, or None to serve only the offline one.
        offline: The model for whole recordings.
        load_voice_printer: Blocks. It is called when voices are first needed.
    """

    def __init__(
        self,
        engine: Engine | None,
        *,
        offline: OfflineEngine | None = None,
        host: str = "127.0.0.1",
        port: int = DEFAULT_PORT,
        api_key: str | None = None,
        max_streams: int = DEFAULT_MAX_STREAMS,
        load_voice_printer: Callable[[], VoicePrinter] | None = None,
    ) -> None:
        access.check_exposure(host, api_key)
        self._engine = engine
        self._offline = offline
        self._transcriptions = Transcriptions(offline, self._voice_printer)
        self._host = host
        self._port = port
        self._max_streams = max_streams
        self._load_voice_printer = load_voice_printer
        self._printer: asyncio.Future[VoicePrinter] | None = None
        self._connections: set[Connection] = set()
        self._admitted: set[Connection] = set()
        self._vacated = asyncio.Event()
        self._draining = False
        app = web.Application(middlewares=[access.guard(api_key)])
        app.add_routes(
            [
                web.get("/health", self._health),
                web.get(STREAM_PATH, self._stream),
                web.get(MODELS_PATH, self._models),
                web.post(TRANSCRIPTIONS_PATH, self._transcriptions.handle),
            ]
        )
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1.0)

    @property
    def url(self) -> str:
        return str(URL.build(scheme="ws", host=self._host, port=self._port))

    async def start(self) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, self._host, self._port, backlog=1024).start()
        self._port = self._runner.addresses[0][1]

    async def drain(self, timeout_s: float) -> None:
        """Refuse new streams, ask the present ones to move, and wait until they have."""
        self._draining = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                notices = (client.notify(Drain()) for client in self._admitted)
                await asyncio.gather(self._transcriptions.drain(), *notices)
                while self._admitted:
                    self._vacated.clear()
                    await self._vacated.wait()

    async def aclose(self) -> None:
        self._draining = True
        self._transcriptions.abort()
        for connection in self._connections:
            connection.abort()
        await self._runner.cleanup()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _health(self, _: web.Request) -> web.Response:
        if self._draining:
            return web.json_response({"status": "draining"}, status=503)
        return web.json_response({"status": "ready"})

    async def _models(self, _: web.Request) -> web.Response:
        models = []
        if self._engine:
            models.append(ServedModel(id=self._engine.info.name, kind="streaming"))
        if self._offline:
            models.append(ServedModel(id=self._offline.name, kind="offline"))
        return web.json_response(text=ModelList(data=tuple(models)).model_dump_json())

    async def _stream(self, request: web.Request) -> web.WebSocketResponse:
        connection = Connection(request)
        self._connections.add(connection)
        try:
            return await connection.serve(self._admit)
        finally:
            self._connections.discard(connection)
            self._admitted.discard(connection)
            self._vacated.set()

    async def _admit(self, connection: Connection, options: Open) -> Stream:
        if self._engine is None:
            raise Refusal("unsupported", "this server has only an offline model: use another")
        _check_language(self._engine.info, options.language)
        printer = await self._voice_printer() if options.shared_mic else None
        if options.shared_mic and not printer and not self._engine.info.labels:
            raise Refusal("unsupported", "this server cannot tell voices apart: unset shared_mic")
        if self._draining:
            raise Refusal("at_capacity", "the server is stopping: connect to another replica")
        if len(self._admitted) >= self._max_streams:
            raise Refusal(
                "at_capacity",
                f"the server holds its limit of {self._max_streams} streams: "
                "add a replica, or raise --max-streams",
            )
        self._admitted.add(connection)
        encoder = printer.name if printer else None
        await connection.send(Ready(model=self._engine.info, voice_encoder=encoder))
        return Stream(self._engine, options, printer, connection.send)

    async def _voice_printer(self) -> VoicePrinter | None:
        if self._load_voice_printer is None:
            return None
        if self._printer is None:
            self._printer = asyncio.ensure_future(asyncio.to_thread(self._load_voice_printer))
        try:
            return await asyncio.shield(self._printer)
        except ModelError as error:
            self._printer = None
            raise Refusal(
                "unsupported", f"telling voices apart needs an encoder: {error}"
            ) from None


def _check_language(model: ModelInfo, language: str | None) -> None:
    primary = (language or "").replace("_", "-").partition("-")[0].lower()
    if primary and primary not in model.languages:
        raise Refusal(
            "unsupported",
            f"{model.name} does not know the language {language!r}: serve another model, "
            f"or use one of {', '.join(model.languages)}, or none",
        )
