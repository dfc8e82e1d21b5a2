"""The client's front door: a `Transcriber` for a stream, and `transcribe` for a whole recording."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable
from dataclasses import dataclass, field, replace
from functools import cache

from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, APIConnectOptions, APIError
from livekit.agents.utils import aio

from ..core.audio import SAMPLE_RATE, Pcm, to_samples
from ..core.protocol import ModelInfo, SetKeyterms
from ..core.transcript import Gap, Speaker, Utterance
from ..core.voices import VoiceTracker
from .events import Connected, Event, Revision, Usage
from .options import Options
from .retry import Backoff, RetryPolicy
from .session import StreamSession
from .socket import EngineFailed, Socket, connect
from .speech import SpeechAudio, SpeechDetector
from .turn_detector import PauseJudge

logger = logging.getLogger(__name__)

ANONYMOUS = Speaker("", "")
BACKLOG_S = 180.0
STABLE_S = 5.0
"""A connection that is this old, and owes nothing, counts as a server that works."""

_MAX_UNANSWERED = to_samples(60)
_LIVE = APIConnectOptions(timeout=30.0)
_RECORDED = APIConnectOptions(timeout=300.0, liveness_timeout=30.0)


class VADFailed(APIError):
    """The transcriber can take no more audio."""


class Transcriber:
    """One microphone's audio in, and events out, across any number of connections.

    It finds speech whether or not a server is there. It gives its `StreamSession` a socket, a
    clock and tasks, and decides nothing about the speech itself.

    Args:
        voices: Tells the people apart, if the microphone is shared.
        backlog_s: How much speech may wait for the server. More is reported as a `Gap`.
    """

    def __init__(
        self,
        options: Options,
        voices: VoiceTracker,
        emit: Callable[[Event], None],
        *,
        speaker: Speaker = ANONYMOUS,
        track_id: str = "",
        backlog_s: float | None = None,
    ) -> None:
        self.model: ModelInfo | None = None
        self._options = options
        self._voices = voices
        self._emit = emit
        self._session = StreamSession(
            speaker, track_id, backlog_s=backlog_s or BACKLOG_S, continuous=options.is_continuous
        )
        self._detector = SpeechDetector(options.vad, options.endpoint_s, self._hear, self._flushed)
        self._pauses = PauseJudge(self._session.note_doubt)
        self._backoff: Backoff | None = None
        self._work = asyncio.Event()
        self._progress = asyncio.Event()
        self._answered_at = 0.0
        self._connected_at: float | None = None
        self._detecting = asyncio.create_task(self._detector.run())
        self._detecting.add_done_callback(lambda _: self._report())

    @property
    def position(self) -> int:
        """The offset after the last sample pushed."""
        return self._detector.pushed

    @property
    def finished(self) -> bool:
        """Whether the input has ended, and all its speech is final."""
        if not self._detecting.done() or not self._session.is_idle:
            return False
        return self._detecting.cancelled() or self._detecting.exception() is None

    def push(self, pcm: Pcm) -> None:
        self._detector.push(pcm)

    def flush(self) -> None:
        self._detector.flush()

    def jump(self, offset: int) -> None:
        """End any utterance, and take the next audio to start at `offset`."""
        self._detector.jump(offset)

    def end_input(self) -> None:
        self._detector.end_input()

    def update(self, options: Options, speaker: Speaker = ANONYMOUS) -> None:
        """Keyterms, `endpoint_s` and the turn detector apply at once. Others reconnect."""
        self._options = options
        self._detector.set_endpoint(options.endpoint_s)
        self._session.set_speaker(speaker)
        self._work.set()

    async def wait_for_room(self) -> None:
        """Pace audio that is available faster than real time."""
        await self._detector.wait_for_room()
        await self._until(
            lambda: self._detecting.done() or self._session.num_buffered <= _MAX_UNANSWERED
        )

    async def run(
        self, policy: RetryPolicy, on_retry: Callable[[APIError, bool], None] | None = None
    ) -> None:
        """Return once `finished`, connecting again for as long as the policy allows.

        Args:
            on_retry: Takes each error that is tried again, and whether it begins an outage.
        """
        backoff = self._backoff = Backoff(policy)
        while True:
            try:
                return await self.run_once(_RECORDED if self._options.recorded else _LIVE)
            except VADFailed:
                raise
            except APIError as error:
                pause_s = backoff.next_pause_s(error, reached=self.model is not None)
                if on_retry:
                    on_retry(error, backoff.failures == 1)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._until(lambda: self.finished), pause_s)

    async def run_once(self, conn_options: APIConnectOptions) -> None:
        """Return once `finished`. After an `APIError`, another call replays what is unanswered."""
        while not self.finished:
            self._check_vad()
            options = self._options
            try:
                async with connect(options.endpoint, options.opening, conn_options) as socket:
                    self.model, self._connected_at = socket.ready.model, time.monotonic()
                    self._check_keyterms(options)
                    self._voices.num_speakers = options.num_speakers
                    voices = self._voices if options.shared_mic else None
                    language = options.opening.language
                    self._session.connected(socket.ready, voices, self._connected_at, language)
                    self._report()
                    await self._exchange(socket, options, conn_options.timeout)
            except EngineFailed:
                self._session.engine_failed()
                self._report(made_progress=Gap)
                raise
            finally:
                self._note_stability()
                self._connected_at = None

    async def aclose(self, reason: str | None = None) -> None:
        """Stop at once. With a `reason`, unanswered speech is reported as gaps."""
        await aio.cancel_and_wait(self._detecting)
        if reason:
            self._session.abandon(reason, self._detector.take_unjudged())
            self._report()
        await self._pauses.aclose()

    def _hear(self, audio: SpeechAudio) -> None:
        self._note_stability()
        self._session.hear(audio, time.monotonic())
        if detector := self._options.turn_detector:
            self._pauses.hear(audio, detector, self._options.language)
        self._report()

    def _flushed(self) -> None:
        self._session.flush()
        self._report()

    def _report(self, made_progress: type[Event] = Usage) -> None:
        """Pass on the session's events, and wake the tasks that wait for it to change."""
        for event in self._session.take_events():
            if self._backoff and isinstance(event, made_progress):
                self._backoff.reset()
            if isinstance(event, Revision):
                rewritten = map(self._options.rewriter.apply, event.utterances)
                event = replace(event, utterances=tuple(rewritten))
            self._emit(event)
        self._progress.set()
        self._work.set()

    def _note_stability(self) -> None:
        age_s = time.monotonic() - self._connected_at if self._connected_at else 0.0
        if self._backoff and age_s > STABLE_S and self._session.is_idle:
            self._backoff.reset()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._progress.clear()
            await self._progress.wait()

    async def _exchange(self, socket: Socket, options: Options, timeout_s: float) -> None:
        receiver = asyncio.create_task(self._receive(socket))
        sender = asyncio.create_task(self._send(socket, options, timeout_s))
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

    async def _send(self, socket: Socket, opened: Options, timeout_s: float) -> None:
        """Return when finished, or when it is time for another connection."""
        waiting_since: float | None = None
        while not self.finished:
            self._work.clear()
            self._check_vad()
            if self._options is not opened:
                opened = await self._apply_update(socket, opened)
            if self._session.should_reconnect:
                return
            async with asyncio.timeout(timeout_s):
                while message := self._session.next_message():
                    await socket.send(message)
            now = time.monotonic()
            if self._session.awaits_answer:
                waiting_since = max(waiting_since or now, self._answered_at)
            else:
                waiting_since = None
            async with asyncio.timeout(waiting_since and waiting_since + timeout_s - now):
                await self._work.wait()

    async def _apply_update(self, socket: Socket, opened: Options) -> Options:
        options = self._options
        rest = replace(options, keyterms=opened.keyterms, hints=opened.hints)
        rest = replace(rest, endpoint_s=opened.endpoint_s, turn_detector=opened.turn_detector)
        if rest != opened:
            self._session.leave()
        elif (keyterms := options.opening.keyterms) != opened.opening.keyterms:
            self._check_keyterms(options)
            await socket.send(SetKeyterms(keyterms=keyterms))
        return options

    async def _receive(self, socket: Socket) -> None:
        while True:
            try:
                message = await socket.receive()
                self._session.advance(self._detector.judged)
                self._session.receive(message)
            except ValueError as error:
                # The same audio may bring the same answer for ever, so it counts as a failure.
                raise socket.nonsense(error) from None
            self._answered_at = time.monotonic()
            self._report()

    def _check_keyterms(self, options: Options) -> None:
        if options.keyterms and self.model and not self.model.keyterms:
            _warn_of_ignored_keyterms(self.model.name)

    def _check_vad(self) -> None:
        task = self._detecting
        if task.done() and not task.cancelled() and (error := task.exception()):
            raise VADFailed(
                f"the VAD failed ({type(error).__name__}: {error}): check what vad= was given",
                retryable=False,
            ) from error


@dataclass
class RecordingResult:
    """What `transcribe` heard. `model` is None if there was no speech to send."""

    finals: list[Utterance] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    model: ModelInfo | None = None

    def collect(self, event: Event) -> None:
        match event:
            case Connected(model):
                self.model = model
            case Revision("final", utterances):
                self.finals += utterances
            case Gap():
                self.gaps.append(event)


async def transcribe(
    recording: Pcm | AsyncIterable[tuple[int, Pcm]],
    options: Options,
    voices: VoiceTracker,
    *,
    speaker: Speaker = ANONYMOUS,
    track_id: str = "",
    retry: RetryPolicy | APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS,
) -> RecordingResult:
    """Return the finals of a recording, which is whole or comes as pieces with their offsets.

    Args:
        retry: A policy, or the timeouts for a single attempt.
    """
    result, options = RecordingResult(), replace(options, interims=False, turn_detector=None)
    transcriber = Transcriber(options, voices, result.collect, speaker=speaker, track_id=track_id)
    run = transcriber.run(retry) if isinstance(retry, RetryPolicy) else transcriber.run_once(retry)
    pieces = recording if isinstance(recording, AsyncIterable) else _by_the_second(recording)
    tasks = [asyncio.create_task(_feed(transcriber, pieces)), asyncio.create_task(run)]
    try:
        await asyncio.gather(*tasks)
    finally:
        await aio.cancel_and_wait(*tasks)
        await transcriber.aclose()
    return result


async def model_info(options: Options) -> ModelInfo:
    """Return the server's live model. This fails if a stream with these options would."""
    async with connect(options.endpoint, options.opening, DEFAULT_API_CONNECT_OPTIONS) as socket:
        return socket.ready.model


async def _feed(transcriber: Transcriber, pieces: AsyncIterable[tuple[int, Pcm]]) -> None:
    async for offset, pcm in pieces:
        if offset > transcriber.position:
            transcriber.jump(offset)
        transcriber.push(pcm)
        await transcriber.wait_for_room()
    transcriber.end_input()


async def _by_the_second(pcm: Pcm) -> AsyncIterator[tuple[int, Pcm]]:
    for offset in range(0, len(pcm), SAMPLE_RATE):
        yield offset, pcm[offset : offset + SAMPLE_RATE]


@cache
def _warn_of_ignored_keyterms(model: str) -> None:
    logger.warning("%s takes no keyterms, so yours are ignored", model)
