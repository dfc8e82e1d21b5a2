"""The stream that `STT.stream()` returns."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from livekit import rtc
from livekit.agents import APIConnectOptions, APIError, stt

from ..core.audio import to_seconds
from ..core.protocol import ModelInfo
from ..core.voices import VoiceTracker
from .events import Connected, Event, Lost, Phrase, Transcript, Usage
from .frames import Converter
from .options import Options
from .speech_events import SpeechEvents, speech_data
from .transcriber import Transcriber

logger = logging.getLogger(__name__)

BACKLOG_S = 30 * 60
LIVE_LEAD_S = 0.5


class SpeechStream(stt.RecognizeStream):
    """Audio goes straight to the transcriber, so it is judged and kept between retries too."""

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
        self._converter = Converter()
        self._events = SpeechEvents(self._event_ch.send_nowait, self._describe, self._wall_time)
        self._transcriber = Transcriber(options, voices, self._handle, backlog_s=BACKLOG_S)

    def push_frame(self, frame: rtc.AudioFrame) -> None:
        self._check_open()
        self._note_pace(frame.duration)
        self._transcriber.push(self._converter.convert(frame))

    def flush(self) -> None:
        self._check_open()
        self._events.unanswered_flushes += 1
        self._transcriber.push(self._converter.flush())
        self._transcriber.flush()

    def end_input(self) -> None:
        self._check_open()
        self._transcriber.push(self._converter.flush())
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
            self._events.release()
            await self._transcriber.aclose()

    async def _run(self) -> None:
        if self._offset_s is None:
            # Each retry adds its wall time to the offset, which would misplace replayed audio.
            self._offset_s = self.start_time_offset
        await self._transcriber.run(self._conn_options)

    def _handle(self, event: Event) -> None:
        if isinstance(event, Connected):
            self._connected(event.model)
        elif isinstance(event, Lost):
            start_s, end_s = to_seconds(event.start), to_seconds(event.end)
            message = f"speech from {start_s:.1f} s to {end_s:.1f} s has no text: {event.reason}"
            logger.error(message)
            body = {"code": "gap", "start_s": start_s, "end_s": end_s}
            self._emit_error(APIError(message, body=body), recoverable=True)
        else:
            if isinstance(event, Usage) or (isinstance(event, Transcript) and event.phrases):
                self._mark_provider_progress()
            self._events.handle(event)

    def _describe(self, phrases: Sequence[Phrase]) -> stt.SpeechData:
        language = self.options.language
        return speech_data(phrases, language, self._speaker_format, self._offset_s or 0.0)

    def _note_pace(self, duration_s: float) -> None:
        """Tell a microphone from a file. The margin lets the lead of one burst wear off."""
        elapsed_s, self._pushed_at = time.time() - self._pushed_at, time.time()
        self._lead_s = min(max(0.0, self._lead_s - 1.25 * elapsed_s) + duration_s, 2 * LIVE_LEAD_S)
        self._events.live = self._lead_s < LIVE_LEAD_S

    def _wall_time(self, offset: int) -> float:
        return self._pushed_at - to_seconds(self._transcriber.position - offset)

    def _check_open(self) -> None:
        self._check_input_not_ended()
        self._check_not_closed()
