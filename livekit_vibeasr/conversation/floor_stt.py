"""The STT that the session is given. It passes on only the turns that are to be answered."""

import asyncio
from collections.abc import Callable
from typing import Any

from livekit import rtc
from livekit.agents import (
    DEFAULT_API_CONNECT_OPTIONS,
    NOT_GIVEN,
    APIConnectOptions,
    LanguageCode,
    NotGivenOr,
    stt,
)
from livekit.agents.utils import aio

from ..room.listener import RoomListener
from .floor.policy import Turn

_Type = stt.SpeechEventType


class FloorSTT(stt.STT[Any]):
    """Shows the session one person's turn at a time.

    Args:
        on_audio: Takes the session's own audio input, which it has only in the console.
    """

    def __init__(self, listener: RoomListener, on_audio: Callable[[rtc.AudioFrame], None]) -> None:
        super().__init__(
            capabilities=stt.STTCapabilities(
                streaming=True,
                interim_results=True,
                diarization=True,
                offline_recognize=False,
                manual_flush=True,
            )
        )
        self.on_audio = on_audio
        self.events: asyncio.Queue[stt.SpeechEvent] = asyncio.Queue()
        """Queued here and not in the stream, because a handoff may replace the stream."""
        self.previewing: Turn | None = None
        self._listener = listener
        self._shown: tuple[str, bool] | None = None

    @property
    def model(self) -> str:
        return self._listener.model or "unknown"

    @property
    def provider(self) -> str:
        return self._listener.stt.provider

    def stream(
        self,
        *,
        language: NotGivenOr[str] = NOT_GIVEN,
        conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS,
    ) -> stt.RecognizeStream:
        return _FloorStream(self, conn_options)

    def preview(self, turn: Turn, line: str, *, preflight: bool) -> None:
        """Show a turn in progress. A preflight starts a preemptive reply."""
        if self.previewing is None:
            self._start(turn)
        if self._shown != (line, preflight):
            kind = _Type.PREFLIGHT_TRANSCRIPT if preflight else _Type.INTERIM_TRANSCRIPT
            self._send(kind, turn, line)
        self.previewing, self._shown = turn, (line, preflight)

    def withdraw(self) -> None:
        """End the previewed turn with no final, so that it gets no reply."""
        if self.previewing:
            self._send(_Type.INTERIM_TRANSCRIPT, self.previewing, "")
            self._end(self.previewing)

    def commit(self, turn: Turn, line: str) -> None:
        self._start(turn)
        self._send(_Type.FINAL_TRANSCRIPT, turn, line)
        self._end(turn)

    async def _recognize_impl(self, *_: Any, **__: Any) -> stt.SpeechEvent:
        raise NotImplementedError("conversation.stt only streams: use vibeasr.STT for a recording")

    def _start(self, turn: Turn) -> None:
        at = self._listener.started_at + turn.start_s
        self.events.put_nowait(stt.SpeechEvent(_Type.START_OF_SPEECH, speech_start_time=at))

    def _end(self, turn: Turn) -> None:
        at = self._listener.started_at + turn.end_s
        self.events.put_nowait(stt.SpeechEvent(_Type.END_OF_SPEECH, speech_end_time=at))
        self.previewing = self._shown = None

    def _send(self, kind: stt.SpeechEventType, turn: Turn, line: str) -> None:
        language = self._listener.stt.options.language or ""
        self.events.put_nowait(_transcript(kind, line, language, turn.speaker.id))


def _transcript(
    kind: stt.SpeechEventType, text: str = "", language: str = "", speaker_id: str | None = None
) -> stt.SpeechEvent:
    data = stt.SpeechData(language=LanguageCode(language), text=text, speaker_id=speaker_id)
    return stt.SpeechEvent(kind, alternatives=[data])


class _FloorStream(stt.RecognizeStream):
    """Passes the `FloorSTT`'s events to the session, and the session's audio back."""

    def __init__(self, floor_stt: FloorSTT, conn_options: APIConnectOptions) -> None:
        super().__init__(stt=floor_stt, conn_options=conn_options)
        self._floor_stt = floor_stt

    async def _run(self) -> None:
        forwarding = asyncio.create_task(self._forward())
        try:
            async for item in self._input_ch:
                if isinstance(item, rtc.AudioFrame):
                    self._floor_stt.on_audio(item)
                else:
                    # A closing session flushes and waits for a final. It would make a turn of
                    # any interim, so that is cleared first.
                    self._event_ch.send_nowait(_transcript(_Type.INTERIM_TRANSCRIPT))
                    self._event_ch.send_nowait(_transcript(_Type.FINAL_TRANSCRIPT))
        finally:
            await aio.cancel_and_wait(forwarding)

    async def _forward(self) -> None:
        while True:
            self._event_ch.send_nowait(await self._floor_stt.events.get())
