"""The server's routes, its admission of streams, and its start and stop."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Self

from aiohttp import hdrs, web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from yarl import URL

from ..core import protocol
from ..core.offline import MODELS_PATH, TRANSCRIPTIONS_PATH, ModelList, ServedModel
from ..core.protocol import DEFAULT_PORT, Drain, Health, Open, Ready
from ..engines.base import Counters, Engine, ModelError, OfflineEngine, SpeakerEmbedder
from . import access
from .connection import Connection
from .live import LiveService
from .metrics import Metrics
from .refusal import Refusal, check_language
from .sockets import SocketAcceptor
from .stream import Stream
from .transcriptions import LiveFileDecoder, TranscriptionEndpoint
from .watchdog import TICK_S, Fault, Watchdog, WatchedOffline

DEFAULT_MAX_STREAMS = 500
DEFAULT_MAX_DELAY_S = 1.0

GIVE_UP_TICKS = 30
"""How many of the watchdog's ticks an engine may stay at fault before it counts as lost."""

RECONNECT_S = 1.0
"""A drain lasts this long after its last stream. That client connects again at once, and a load
balancer may send it here. The balancer retries a 503 elsewhere, but not a closing port."""


class Server:
    """Serves loaded engines, which stay the caller's to close.

    Args:
        engine: The model for live streams, or None to serve only the offline one.
        offline: The model for whole recordings.
        max_delay_s: A batching engine is full when load adds this much to its average final.
        load_speaker_embedder: Blocks. It is called when voices are first needed.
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
        max_delay_s: float = DEFAULT_MAX_DELAY_S,
        load_speaker_embedder: Callable[[], SpeakerEmbedder] | None = None,
    ) -> None:
        access.check_exposure(host, api_key)
        self._engine = engine
        self._offline = WatchedOffline(offline) if offline else None
        self._metrics = metrics = Metrics(engine.counters if engine else Counters())
        self._live = LiveService(engine, metrics, max_streams, max_delay_s) if engine else None
        self._sockets = SocketAcceptor()
        self._transcriptions = TranscriptionEndpoint(
            self._offline,
            LiveFileDecoder(self._live, engine.info, self._is_shared)
            if self._live and engine
            else None,
            self._speaker_embedder,
        )
        self._watchdogs: list[Watchdog] = [s.watchdog for s in (self._live, self._offline) if s]
        self._running: asyncio.Task[None] | None = None
        self._host = host
        self._port = port
        self._load_speaker_embedder = load_speaker_embedder
        self._embedder: asyncio.Future[SpeakerEmbedder] | None = None
        self._connections: set[Connection] = set()
        self._admitted: set[Connection] = set()
        self._stream_ended = asyncio.Event()
        self._draining = False
        metrics.gauge("ready", "1 while /health gives 200", lambda: self._state().status == "ready")
        metrics.gauge("offline_jobs", "Recordings held", lambda: self._transcriptions.num_jobs)
        app = web.Application(middlewares=[self._sockets.keep_alive, access.guard(api_key)])
        app.add_routes(self._routes())
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1.0)

    @property
    def url(self) -> str:
        return str(URL.build(scheme="ws", host=self._host, port=self._port))

    @property
    def fault(self) -> Fault | None:
        return next((watchdog.fault for watchdog in self._watchdogs if watchdog.fault), None)

    async def start(self) -> None:
        await self._runner.setup()
        self._port = await self._sockets.listen(self._host, self._port)
        self._running = asyncio.create_task(self._run())

    async def wait_until_lost(self) -> None:
        """Return once an engine has been at fault for so long that only a restart helps.

        If it is only the offline engine, this first waits for the live streams to end. It also
        returns if one of the server's own tasks has failed, whose error `aclose` then raises.
        """
        while not (self._running and self._running.done()):
            watchdogs = self._watchdogs[:1] if self._admitted else self._watchdogs
            if any(watchdog.faulty_ticks >= GIVE_UP_TICKS for watchdog in watchdogs):
                return
            await asyncio.sleep(TICK_S)

    async def drain(self, timeout_s: float) -> None:
        """Refuse new streams, ask the present ones to move, and wait until they have."""
        self._draining = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                notices = [client.notify(Drain()) for client in self._admitted]
                await asyncio.gather(self._transcriptions.drain(), *notices)
                while self._admitted:
                    self._stream_ended.clear()
                    await self._stream_ended.wait()
                if notices:
                    await asyncio.sleep(RECONNECT_S)

    async def aclose(self) -> None:
        self._draining = True
        self._transcriptions.abort()
        if self._running and self._running.cancel():
            await asyncio.wait([self._running])
        self._sockets.close()
        for connection in self._connections:
            connection.abort()
        await self._runner.cleanup()
        if self._running and not self._running.cancelled():
            self._running.result()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run(self) -> None:
        assert self._runner.server is not None
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._sockets.run(self._runner.server))
            if self._live:
                tasks.create_task(self._live.run())
            if self._offline:
                tasks.create_task(self._offline.watchdog.run())

    def _routes(self) -> list[web.RouteDef]:
        return [
            web.get(protocol.HEALTH_PATH, self._readiness),
            web.get(protocol.LIVE_PATH, self._liveness),
            web.get("/metrics", self._metrics_page),
            web.get(protocol.STREAM_PATH, self._stream),
            web.get(MODELS_PATH, self._models),
            web.post(TRANSCRIPTIONS_PATH, self._transcribe),
        ]

    def _is_shared(self) -> bool:
        """Whether a transcription job has any other work beside it."""
        return bool(self._admitted) or self._transcriptions.num_jobs > 1

    def _state(self) -> Health:
        if self.fault or self._draining:
            return Health(status=self.fault or "draining")
        return Health(status="ready", load=self._live.admission.load if self._live else 0.0)

    async def _readiness(self, _: web.Request) -> web.Response:
        """A full server is still ready: it serves its streams, and refuses new ones itself."""
        state = self._state()
        return _health_response(state, ok=state.status == "ready")

    async def _liveness(self, _: web.Request) -> web.Response:
        return _health_response(self._state(), ok=not self.fault)

    async def _metrics_page(self, _: web.Request) -> web.Response:
        body = generate_latest(self._metrics.registry)
        return web.Response(body=body, headers={hdrs.CONTENT_TYPE: CONTENT_TYPE_LATEST})

    async def _models(self, _: web.Request) -> web.Response:
        models = []
        if self._engine:
            models.append(ServedModel(id=self._engine.info.name, kind="streaming"))
        if self._offline:
            models.append(ServedModel(id=self._offline.name, kind="offline"))
        return web.json_response(text=ModelList(data=tuple(models)).model_dump_json())

    async def _transcribe(self, request: web.Request) -> web.Response:
        with self._sockets.in_use(request):
            return await self._transcriptions.handle(request)

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        if self._draining or (self._live and self._live.watchdog.fault):
            # Refuse before the WebSocket upgrade, so that a proxy can try another replica.
            return _health_response(self._state(), ok=False)
        connection = Connection(request, self._metrics)
        self._connections.add(connection)
        try:
            return await connection.serve(partial(self._admit, request))
        finally:
            self._connections.discard(connection)
            self._admitted.discard(connection)
            self._stream_ended.set()

    @contextlib.asynccontextmanager
    async def _admit(
        self, request: web.Request, connection: Connection, options: Open
    ) -> AsyncIterator[Stream]:
        if self._engine is None or self._live is None:
            raise Refusal("unsupported", "this server has only an offline model: use another")
        check_language(self._engine.info, options.language)
        with self._sockets.in_use(request):
            embedder = await self._speaker_embedder() if options.shared_mic else None
            if options.shared_mic and not embedder and not self._engine.info.labels:
                raise Refusal(
                    "unsupported", "this server cannot tell voices apart: unset shared_mic"
                )
            if self._draining:
                raise Refusal("at_capacity", "the server is stopping: connect to another replica")
            async with self._live.stream(
                options, embedder, connection.send, connection.evict
            ) as stream:
                self._admitted.add(connection)
                ready = Ready(
                    model=self._engine.info,
                    voice_encoder=embedder.name if embedder else None,
                    voice_calibration=embedder.calibration if embedder else None,
                )
                await connection.send(ready)
                yield stream

    async def _speaker_embedder(self) -> SpeakerEmbedder | None:
        if self._load_speaker_embedder is None:
            return None
        if self._embedder is None:
            self._embedder = asyncio.ensure_future(asyncio.to_thread(self._load_speaker_embedder))
        try:
            return await asyncio.shield(self._embedder)
        except ModelError as error:
            self._embedder = None
            raise Refusal(
                "unsupported", f"telling voices apart needs an encoder: {error}"
            ) from None


def _health_response(state: Health, *, ok: bool) -> web.Response:
    return web.json_response(text=state.model_dump_json(), status=200 if ok else 503)
