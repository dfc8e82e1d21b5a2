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
        hear: Takes the session's own audio. In a room there is none.
    """

    def __init__(self, listener: RoomListener, hear: Callable[[rtc.AudioFrame], None]) -> None:
        super().__init__(
            capabilities=stt.STTCapabilities(
                streaming=True,
                interim_results=True,
                diarization=True,
                offline_recognize=False,
                manual_flush=True,
            )
        )
        self.hear = hear
        self.events: asyncio.Queue[stt.SpeechEvent] = asyncio.Queue()
        """They outlive a stream, which a handoff may replace."""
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
        return _Stream(self, conn_options)

    def preview(self, turn: Turn, line: str, *, likely_whole: bool) -> None:
        """Show a turn in progress. A likely whole one starts a preemptive reply."""
        if self.previewing is None:
            self._start(turn)
        if self._shown != (line, likely_whole):
            kind = _Type.PREFLIGHT_TRANSCRIPT if likely_whole else _Type.INTERIM_TRANSCRIPT
            self._send(kind, turn, line)
        self.previewing, self._shown = turn, (line, likely_whole)

    def withdraw(self) -> None:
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


class _Stream(stt.RecognizeStream):
    def __init__(self, facade: FloorSTT, conn_options: APIConnectOptions) -> None:
        super().__init__(stt=facade, conn_options=conn_options)
        self._facade = facade

    async def _run(self) -> None:
        forwarding = asyncio.create_task(self._forward())
        try:
            async for item in self._input_ch:
                if isinstance(item, rtc.AudioFrame):
                    self._facade.hear(item)
                else:
                    # A closing session waits for a final, and would make one of a preview.
                    self._event_ch.send_nowait(_transcript(_Type.INTERIM_TRANSCRIPT))
                    self._event_ch.send_nowait(_transcript(_Type.FINAL_TRANSCRIPT))
        finally:
            await aio.cancel_and_wait(forwarding)

    async def _forward(self) -> None:
        while True:
            self._event_ch.send_nowait(await self._facade.events.get())
