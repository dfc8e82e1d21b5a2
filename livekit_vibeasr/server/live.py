"""Opens streams on the live engine, whether their audio comes from a socket or from an upload."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

from ..core.protocol import Open, Result
from ..engines.base import Engine, SpeakerEmbedder
from .admission import Admission
from .metrics import Metrics
from .refusal import Refusal
from .scheduler import Scheduler
from .stream import Stream
from .watchdog import watch_live

logger = logging.getLogger(__name__)


class LiveService:
    """The live engine with its scheduler, its admission and its watchdog."""

    def __init__(
        self, engine: Engine, metrics: Metrics, max_streams: int, max_delay_s: float
    ) -> None:
        capacity = engine.capacity
        self.watchdog = watch_live(engine, lambda: self.admission.evict_all(self._engine_fault))
        self._scheduler = Scheduler(capacity.requests, max_delay_s, self.watchdog, metrics)
        self.admission: Admission = Admission(
            self._scheduler, metrics, max_streams, capacity.contexts
        )
        self._engine = engine
        self._metrics = metrics

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.watchdog.run())
            tasks.create_task(self.admission.run())

    @contextlib.asynccontextmanager
    async def stream(
        self,
        options: Open,
        embedder: SpeakerEmbedder | None,
        send: Callable[[Result], Awaitable[None]],
        evict: Callable[[Refusal], None],
    ) -> AsyncIterator[Stream]:
        """Admit a stream, or raise a `Refusal`. `evict` is called if it must leave later."""
        if self.watchdog.fault:
            raise self._engine_fault()
        seat = self.admission.admit(options, evict)
        try:
            stream = Stream(self._engine, self._scheduler, seat, embedder, send, self._metrics)
            async with contextlib.aclosing(stream):
                yield stream
        except (Refusal, ConnectionError):
            raise
        except Exception:
            await self.watchdog.examine()
            if self.watchdog.fault:
                logger.exception("The engine failed")
                raise self._engine_fault() from None
            raise
        finally:
            self.admission.release(seat)

    def _engine_fault(self) -> Refusal:
        """The code is not `engine_failed`, because a client would then give up its audio."""
        message = f"the engine is {self.watchdog.fault}: use another replica, and see its log"
        return Refusal("at_capacity", message)
