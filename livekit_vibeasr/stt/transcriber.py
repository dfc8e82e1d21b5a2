"""One microphone's audio in, events out, across any number of connections."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from livekit.agents import APIConnectOptions, APIError
from livekit.agents.utils import aio

from ..core.audio import Pcm, to_samples
from ..core.protocol import Ack, Drain, Result, SetKeyterms
from ..core.voices import VoiceTracker
from .detector import Detector
from .events import Connected, Event, Lost
from .narrator import Narrator
from .options import Options
from .outbox import Cursor, Outbox, Pending
from .segmenter import LONGEST, Segmenter
from .socket import EngineFailed, Socket, connect

logger = logging.getLogger(__name__)

MAX_ENGINE_FAILURES = 2
"""After this many on one utterance, it is given up so that later ones get through."""

REPLAYED_AFTER_S = 3.0
_ROOM_UNJUDGED = to_samples(2)
_ROOM_UNANSWERED = to_samples(60)


class VADFailed(APIError):
    """The transcriber can take no more audio."""


class Transcriber:
    """Finds speech whether or not a server is there, and keeps it until it has its text.

    Args:
        backlog_s: How much speech may wait for the server. More is reported as `Lost`.
    """

    def __init__(
        self,
        options: Options,
        voices: VoiceTracker,
        emit: Callable[[Event], None],
        *,
        backlog_s: float,
    ) -> None:
        self._options = options
        self._voices = voices
        self._emit = emit
        self._outbox = Outbox(to_samples(backlog_s))
        self._narrator = Narrator(self._outbox, emit, continuous=options.vad is None)
        self._segmenter = Segmenter(self._outbox, options.endpoint_s, self._closed)
        self._detector = Detector(
            options.vad, self._segmenter, self._changed, self._narrator.flushed
        )
        self._work = asyncio.Event()
        self._progress = asyncio.Event()
        self._answered_at = 0.0
        self._detecting = asyncio.create_task(self._detector.run())
        self._detecting.add_done_callback(lambda _: self._wake())

    @property
    def position(self) -> int:
        return self._detector.pushed

    @property
    def finished(self) -> bool:
        """Whether the input has ended, and all its speech is final."""
        if not self._detecting.done() or self._outbox.pending:
            return False
        return self._detecting.cancelled() or self._detecting.exception() is None

    def push(self, pcm: Pcm) -> None:
        if not self._detecting.done():
            self._detector.push(pcm)

    def flush(self) -> None:
        self._detector.flush()

    def jump(self, offset: int) -> None:
        """End any utterance, and take the next audio to start at `offset`."""
        if not self._detecting.done():
            self._detector.jump(offset)

    def end_input(self) -> None:
        self._detector.end_input()

    def update(self, options: Options) -> None:
        """Keyterms are sent at once. Anything else takes a new connection, between utterances."""
        self._options = options
        self._work.set()

    async def wait_for_room(self) -> None:
        """Pace audio that is available faster than real time."""
        while not self._detecting.done() and (
            self._detector.pushed - self._detector.judged > _ROOM_UNJUDGED
            or self._outbox.num_samples > _ROOM_UNANSWERED
        ):
            self._progress.clear()
            await self._progress.wait()

    async def rest(self, seconds: float) -> None:
        """Wait before another `run`, unless there turns out to be nothing left to do."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not self.finished:
                    self._progress.clear()
                    await self._progress.wait()

    async def run(self, conn_options: APIConnectOptions) -> None:
        """Return once `finished`. After an `APIError`, another call replays what is unanswered."""
        while not self.finished:
            self._check_vad()
            options = self._options
            try:
                async with connect(options.endpoint, options.opening, conn_options) as socket:
                    self._connected(socket, options)
                    await self._exchange(socket, options, conn_options.timeout)
            except EngineFailed:
                self._blame_oldest()
                raise

    async def aclose(self, reason: str | None = None) -> None:
        """Stop at once. With a `reason`, unanswered speech is reported as lost."""
        await aio.cancel_and_wait(self._detecting)
        if reason:
            self._segmenter.flush()
            while self._outbox.pending:
                self._narrator.give_up(reason)

    def _connected(self, socket: Socket, options: Options) -> None:
        model = socket.ready.model
        if options.keyterms and not model.keyterms:
            _warn_of_ignored_keyterms(model.name)
        for utterance in self._outbox.pending:
            if utterance.closed and time.monotonic() - utterance.closed_at > REPLAYED_AFTER_S:
                utterance.replayed = True
        self._narrator.connected(socket.ready, self._voices if options.shared_mic else None)
        self._emit(Connected(model))

    async def _exchange(self, socket: Socket, options: Options, timeout_s: float) -> None:
        cursor = Cursor(self._outbox)
        receiver = asyncio.create_task(self._receive(socket, cursor))
        sender = asyncio.create_task(self._send(socket, cursor, options, timeout_s))
        try:
            await asyncio.wait([receiver, sender], return_when=asyncio.FIRST_COMPLETED)
            if sender.done() and isinstance(sender.exception(), ConnectionError):
                # The server's last message says why it closed.
                await asyncio.wait([receiver], timeout=1.0)
            if not self.finished:
                (receiver if receiver.done() else sender).result()
        finally:
            await aio.cancel_and_wait(receiver, sender)
            await asyncio.gather(receiver, sender, return_exceptions=True)

    async def _send(
        self, socket: Socket, cursor: Cursor, opened: Options, timeout_s: float
    ) -> None:
        """Return when finished, or when it is time for another connection."""
        waiting_since: float | None = None
        while not self.finished:
            self._work.clear()
            self._check_vad()
            if self._options is not opened:
                opened = await self._apply_update(socket, cursor, opened)
            if cursor.leaving and (cursor.idle or opened.vad is None):
                return
            async with asyncio.timeout(timeout_s):
                while message := cursor.next():
                    await socket.send(message)
            now = time.monotonic()
            if cursor.awaits_answer:
                waiting_since = max(waiting_since or now, self._answered_at)
            else:
                waiting_since = None
            async with asyncio.timeout(waiting_since and waiting_since + timeout_s - now):
                await self._work.wait()

    async def _apply_update(self, socket: Socket, cursor: Cursor, opened: Options) -> Options:
        options = self._options
        if replace(options, keyterms=opened.keyterms, hints=opened.hints) != opened:
            cursor.leaving = True
        elif (keyterms := options.opening.keyterms) != opened.opening.keyterms:
            if options.keyterms and not socket.ready.model.keyterms:
                _warn_of_ignored_keyterms(socket.ready.model.name)
            await socket.send(SetKeyterms(keyterms=keyterms))
        return options

    async def _receive(self, socket: Socket, cursor: Cursor) -> None:
        while True:
            try:
                match await socket.receive():
                    case Ack(samples=samples):
                        cursor.acked = samples
                    case Result() as result:
                        self._narrator.result(result)
                    case Drain():
                        cursor.leaving = True
            except ValueError as error:
                # The same audio may bring the same answer for ever, and hold up all the rest.
                raise socket.nonsense(error) from None
            self._answered_at = time.monotonic()
            self._wake()

    def _changed(self) -> None:
        self._narrator.notice_speech()
        self._progress.set()
        if self._outbox.pending:
            self._work.set()

    def _wake(self) -> None:
        self._progress.set()
        self._work.set()

    def _closed(self, utterance: Pending) -> None:
        utterance.closed_at = time.monotonic()
        if utterance.lost:
            reason = "too much speech was already waiting for the model server"
            self._emit(Lost(utterance.speech_start, utterance.speech_end, reason))

    def _blame_oldest(self) -> None:
        if self._outbox.pending:
            oldest = self._outbox.pending[0]
            oldest.failures += 1
            if oldest.failures >= MAX_ENGINE_FAILURES:
                reason = "the model failed on it"
                if self._options.vad is None and len(oldest.tape) > LONGEST:
                    self._narrator.skip(LONGEST, reason)
                else:
                    if not oldest.closed:
                        self._segmenter.cut()
                    self._narrator.give_up(reason)
                self._wake()

    def _check_vad(self) -> None:
        task = self._detecting
        if task.done() and not task.cancelled() and (error := task.exception()):
            raise VADFailed(
                f"the VAD failed ({type(error).__name__}: {error}): check what vad= was given",
                retryable=False,
            ) from error


@cache
def _warn_of_ignored_keyterms(model: str) -> None:
    logger.warning("%s takes no keyterms, so yours are ignored: serve VibeVoice to use them", model)
