"""One track's recognition: a client `Transcriber`, whose events become the listener's."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from livekit.agents import APIError
from livekit.agents.metrics import STTMetrics
from livekit.agents.metrics.base import Metadata

from ..client import retry
from ..client.events import Connected, Event, Revision, SpeechEnded, SpeechStarted, Usage
from ..client.options import Options
from ..client.transcriber import Transcriber
from ..core.audio import Pcm, to_samples
from ..core.transcript import Gap, Span, Speaker
from ..core.voices import VoiceTracker
from .events import EventName, SpeechEdge, TrackAudio, TrackError

logger = logging.getLogger(__name__)

MAX_PADDED_GAP = to_samples(0.3)


class TrackTranscriber:
    """Transcribes one track in its `task`, until its audio has ended and is all answered.

    A live track never gives up on the server. One that plays a recording does, and `task` raises.
    """

    def __init__(
        self,
        track_id: str,
        speaker: Speaker,
        options: Options,
        voices: VoiceTracker,
        emit: Callable[[EventName, object], None],
        *,
        live: bool,
    ) -> None:
        self.track_id = track_id
        self.speaker = speaker
        self._options = options
        self._emit = emit
        self._live = live
        self._logged_level = logging.NOTSET
        options = replace(options, recorded=not live)
        self.client = Transcriber(options, voices, self._handle, speaker=speaker, track_id=track_id)
        self.task = asyncio.create_task(self._run())

    @property
    def model(self) -> str | None:
        return self.client.model.name if self.client.model else None

    def hear(self, offset: int, pcm: Pcm, without_echo: Pcm) -> None:
        missing = offset - self.client.position
        if missing > MAX_PADDED_GAP:
            self.client.jump(offset)
        elif missing:
            self.client.push(np.zeros(missing, np.int16))
        self.client.push(without_echo)
        shared_mic, num_speakers = self._options.shared_mic, self._options.num_speakers
        audio = TrackAudio(
            self.speaker, self.track_id, shared_mic, offset, pcm, without_echo, num_speakers
        )
        self._emit("audio", audio)

    def report_lost(self, span: Span, reason: str) -> None:
        self._handle(Gap(self.speaker, *span, self.track_id, reason, audio_lost=True))

    def update(self, speaker: Speaker, options: Options) -> None:
        self.speaker = speaker
        self._options = options
        self.client.update(replace(options, recorded=not self._live), speaker)

    async def _run(self) -> None:
        try:
            await self.client.run(retry.LIVE if self._live else retry.PLAYBACK, self._report)
        except APIError as error:
            if not self._live:
                raise
            self._report(error, True)
        finally:
            await self.client.aclose("the track was closed before the model server answered")

    def _report(self, error: APIError, begins_outage: bool) -> None:
        """Log an outage once, and once more if it turns into a refusal that someone must mend."""
        level = logging.WARNING if error.retryable else logging.ERROR
        if begins_outage or level > self._logged_level:
            self._logged_level = level
            logger.log(level, "Track %s: %s", self.track_id, error.message)
        self._emit("error", TrackError(self.speaker, self.track_id, error, error.retryable))

    def _handle(self, event: Event) -> None:
        match event:
            case Connected():
                self._emit("connected", self.speaker)
            case SpeechStarted(at_s):
                self._emit("speech_started", SpeechEdge(self.speaker, at_s, self.track_id))
            case SpeechEnded(at_s):
                self._emit("speech_ended", SpeechEdge(self.speaker, at_s, self.track_id))
            case Revision(_, utterances, withdrawn):
                for utterance in (*withdrawn, *utterances):
                    self._emit("utterance", utterance)
            case Gap(span=span, reason=reason):
                logger.warning(
                    "Track %s: %.1f s lost, as %s", self.track_id, span.duration_s, reason
                )
                self._emit("gap", event)
            case Usage(duration_s):
                self._emit("metrics_collected", self._metrics(duration_s))

    def _metrics(self, duration_s: float) -> STTMetrics:
        return STTMetrics(
            label="livekit_vibeasr.RoomListener",
            request_id=self.track_id,
            timestamp=time.time(),
            duration=0.0,
            audio_duration=duration_s,
            streamed=True,
            metadata=Metadata(model_name=self.model, model_provider="vibeasr"),
        )
