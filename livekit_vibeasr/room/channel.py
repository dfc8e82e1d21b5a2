"""One track's recognition: its retries, and its events under its speaker's name."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from livekit.agents import APIConnectOptions, APIError, utils
from livekit.agents.metrics import STTMetrics
from livekit.agents.metrics.base import Metadata

from ..core.audio import Pcm, to_samples, to_seconds
from ..core.transcript import Gap, Speaker, TimedWord, Utterance
from ..core.voices import Voice, VoiceTracker
from ..stt import events
from ..stt.options import Options
from ..stt.socket import ConnectionLost
from ..stt.transcriber import Transcriber, VADFailed
from .events import EventName, SpeechEdge, TrackAudio, TrackError

logger = logging.getLogger(__name__)

BACKLOG_S = 180.0
RETRY_S = (0.1, 0.5, 1.0, 2.0)
RETRY_AFTER_REFUSAL_S = 10.0
MAX_PADDED_GAP = to_samples(0.3)
RECORDING_OUTAGE_S = 60.0
FIRST_CONTACT_RETRIES = 5

_LIVE = APIConnectOptions(timeout=30.0)
_RECORDED = APIConnectOptions(timeout=300.0, liveness_timeout=30.0)


class Channel:
    """Keeps trying the model server until its audio has ended and is all answered.

    A live channel never gives up. One that plays a recording does, and its `task` raises.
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
        self.model: str | None = None
        self._shared_mic = options.shared_mic
        self._emit = emit
        self._live = live
        self._failures = 0
        self._failing_since = 0.0
        self._open: list[Utterance] = []
        options = replace(options, recorded=not live)
        self.transcriber = Transcriber(options, voices, self._handle, backlog_s=BACKLOG_S)
        self.task = asyncio.create_task(self._run())

    def hear(self, offset: int, pcm: Pcm, without_echo: Pcm) -> None:
        missing = offset - self.transcriber.position
        if missing > MAX_PADDED_GAP:
            self.transcriber.jump(offset)
        elif missing:
            self.transcriber.push(np.zeros(missing, np.int16))
        self.transcriber.push(without_echo)
        audio = TrackAudio(self.speaker, self.track_id, self._shared_mic, offset, pcm, without_echo)
        self._emit("audio", audio)

    def update(self, speaker: Speaker, options: Options) -> None:
        self.speaker = speaker
        self._shared_mic = options.shared_mic
        self.transcriber.update(replace(options, recorded=not self._live))

    async def _run(self) -> None:
        try:
            while True:
                try:
                    return await self.transcriber.run(_LIVE if self._live else _RECORDED)
                except APIError as error:
                    if not self._live and not self._worth_waiting(error):
                        raise
                    self._report(error)
                    if isinstance(error, VADFailed):
                        return
                    pause_s = RETRY_S[min(self._failures, len(RETRY_S)) - 1]
                    await self.transcriber.rest(
                        pause_s if error.retryable else RETRY_AFTER_REFUSAL_S
                    )
        finally:
            await self.transcriber.aclose("the track was closed before the model server answered")

    def _worth_waiting(self, error: APIError) -> bool:
        if self.model is None:
            return isinstance(error, ConnectionLost) and self._failures < FIRST_CONTACT_RETRIES
        away_s = time.monotonic() - self._failing_since if self._failures else 0.0
        return error.retryable and away_s < RECORDING_OUTAGE_S

    def _report(self, error: APIError) -> None:
        if not self._failures:
            self._failing_since = time.monotonic()
            level = logging.WARNING if error.retryable else logging.ERROR
            logger.log(level, "Track %s: %s", self.track_id, error.message)
        self._failures += 1
        self._emit("error", TrackError(self.speaker, self.track_id, error, error.retryable))

    def _handle(self, event: events.Event) -> None:
        match event:
            case events.Connected(model):
                self.model, self._failures = model.name, 0
            case events.SpeechStarted(offset) | events.SpeechEnded(offset):
                edge = SpeechEdge(self.speaker, to_seconds(offset), self.track_id)
                started = isinstance(event, events.SpeechStarted)
                self._emit("speech_started" if started else "speech_ended", edge)
            case events.Transcript():
                self._revise(event)
            case events.Lost(start, end, reason):
                start_s, end_s = to_seconds(start), to_seconds(end)
                logger.warning(
                    "Track %s: %.1f s lost, as %s", self.track_id, end_s - start_s, reason
                )
                self._emit("gap", Gap(self.speaker, start_s, end_s, self.track_id, reason))
            case events.Usage(num_samples):
                self._emit("metrics_collected", self._metrics(num_samples))

    def _revise(self, transcript: events.Transcript) -> None:
        """An id stays with one speaker, because front ends never move a caption to another."""
        utterances = [self._utterance(phrase, transcript) for phrase in transcript.phrases]
        for index, shown in enumerate(self._open):
            if index < len(utterances) and utterances[index].speaker.id == shown.speaker.id:
                utterances[index] = replace(utterances[index], id=shown.id)
            else:
                self._emit("utterance", replace(shown, text="", words=(), kind="interim"))
        self._open = [] if transcript.kind == "final" else utterances
        for utterance in utterances:
            self._emit("utterance", utterance)

    def _utterance(self, phrase: events.Phrase, transcript: events.Transcript) -> Utterance:
        return Utterance(
            id=utils.shortuuid("UT_"),
            speaker=on_microphone(self.speaker, phrase.voice),
            text=phrase.text,
            start_s=to_seconds(phrase.start),
            end_s=to_seconds(phrase.end),
            kind=transcript.kind,
            ends_turn=transcript.kind == "final"
            and (transcript.ends_turn or phrase is not transcript.phrases[-1]),
            words=tuple(
                TimedWord(word.text, to_seconds(word.start), to_seconds(word.end))
                for word in phrase.words
            ),
            track_id=self.track_id,
            replayed=transcript.replayed,
        )

    def _metrics(self, num_samples: int) -> STTMetrics:
        return STTMetrics(
            label="livekit_vibeasr.RoomListener",
            request_id=self.track_id,
            timestamp=time.time(),
            duration=0.0,
            audio_duration=to_seconds(num_samples),
            streamed=True,
            metadata=Metadata(model_name=self.model, model_provider="vibeasr"),
        )


def on_microphone(owner: Speaker, voice: Voice | None) -> Speaker:
    """Return the person behind a voice on `owner`'s track."""
    if voice is None:
        return owner
    return replace(owner, voice=voice.id, name=voice.name or f"{owner.name} ({voice.id})")
