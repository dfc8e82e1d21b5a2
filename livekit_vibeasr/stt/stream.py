"""The stream that `STT.stream()` returns."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from livekit import rtc
from livekit.agents import APIConnectOptions, APIError, stt

from ..client.events import Connected, Event, Flushed, Revision, Usage
from ..client.frames import FrameInput
from ..client.options import Options
from ..client.transcriber import Transcriber
from ..core.audio import to_seconds
from ..core.protocol import ModelInfo
from ..core.transcript import Gap, Utterance
from ..core.voices import VoiceTracker
from .speech_events import SpeechEvents, speech_data

logger = logging.getLogger(__name__)

BACKLOG_S = 30 * 60
LIVE_LEAD_S = 0.5
COMMIT_WAITS_S = 2.0
"""How long `session.commit_user_turn()` waits for its flush, unless its caller says otherwise."""


class SpeechStream(stt.RecognizeStream):
    """One microphone's stream.

    Audio bypasses the base class's queue, so that speech is found and kept between retries too.
    """

    def __init__(
        self,
        owner: stt.STT[Any],
        options: Options,
        conn_options: APIConnectOptions,
        *,
        voices: VoiceTracker,
        speaker_format: str | None,
        connected: Callable[[ModelInfo], None],
    ) -> None:
        super().__init__(stt=owner, conn_options=conn_options)
        self.options = options
        self._speaker_format = speaker_format
        self._connected = connected
        self._offset_s: float | None = None
        self._pushed_at = time.time()
        self._lead_s = 0.0
        self._flushed_at: float | None = None
        self._warned_of_late_flush = False
        self._events = SpeechEvents(self._event_ch.send_nowait, self._describe, self._wall_time)
        self._transcriber = Transcriber(options, voices, self._handle, backlog_s=BACKLOG_S)
        self._audio = FrameInput(self._transcriber.push)

    def push_frame(self, frame: rtc.AudioFrame) -> None:
        self._check_open()
        self._note_pace(frame.duration)
        self._audio.push(frame)

    def flush(self) -> None:
        self._check_open()
        self._flushed_at = time.monotonic()
        self._events.expect_flush()
        self._audio.flush()
        self._transcriber.flush()

    def end_input(self) -> None:
        self._check_open()
        self._audio.flush()
        self._transcriber.end_input()
        self._input_ch.close()

    def reconfigure(self, options: Options) -> None:
        self.options = options
        self._transcriber.update(options)

    async def aclose(self) -> None:
        await self._transcriber.aclose()
        await super().aclose()

    async def _main_task(self) -> None:
        try:
            await super()._main_task()
        except APIError:
            await self._transcriber.aclose("the stream failed before the model server answered")
            raise
        finally:
            self._events.close()
            await self._transcriber.aclose()

    async def _run(self) -> None:
        if self._offset_s is None:
            # Each retry adds its wall time to the offset, which would misplace replayed audio.
            self._offset_s = self.start_time_offset
        await self._transcriber.run_once(self._conn_options)

    def _handle(self, event: Event) -> None:
        if isinstance(event, Connected):
            self._connected(event.model)
        elif isinstance(event, Gap):
            start_s, end_s = event.span
            message = f"speech from {start_s:.1f} s to {end_s:.1f} s has no text: {event.reason}"
            logger.error(message)
            body = {"code": "gap", "start_s": start_s, "end_s": end_s}
            self._emit_error(APIError(message, body=body), recoverable=True)
        else:
            if isinstance(event, Usage) or (isinstance(event, Revision) and event.utterances):
                self._mark_provider_progress()
            if isinstance(event, Flushed):
                self._check_flush_was_in_time()
            self._events.handle(event)

    def _check_flush_was_in_time(self) -> None:
        """A session that has stopped waiting answers an empty message, and logs nothing."""
        flushed_at, self._flushed_at = self._flushed_at, None
        took_s = time.monotonic() - flushed_at if flushed_at and self._events.live else 0.0
        if took_s > COMMIT_WAITS_S and not self._warned_of_late_flush:
            self._warned_of_late_flush = True
            logger.warning(
                "A final came %.1f s after its flush, and a session waits only %.0f s by default. "
                "For push-to-talk, call session.commit_user_turn(transcript_timeout=30)",
                took_s,
                COMMIT_WAITS_S,
            )

    def _describe(self, utterances: Sequence[Utterance]) -> stt.SpeechData:
        language = self.options.language
        return speech_data(utterances, language, self._speaker_format, self._offset_s or 0.0)

    def _note_pace(self, duration_s: float) -> None:
        """Tell a microphone from a file, by how far its audio runs ahead of the clock.

        The lead shrinks a little faster than real time, so that one burst is soon forgotten.
        """
        elapsed_s, self._pushed_at = time.time() - self._pushed_at, time.time()
        self._lead_s = min(max(0.0, self._lead_s - 1.25 * elapsed_s) + duration_s, 2 * LIVE_LEAD_S)
        self._events.live = self._lead_s < LIVE_LEAD_S

    def _wall_time(self, at_s: float) -> float:
        return self._pushed_at - (to_seconds(self._transcriber.position) - at_s)

    def _check_open(self) -> None:
        self._check_input_not_ended()
        self._check_not_closed()
