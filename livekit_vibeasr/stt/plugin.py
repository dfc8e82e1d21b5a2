"""`STT`, the object that an agent is given."""

import asyncio
import dataclasses
import os
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
from livekit import rtc
from livekit.agents import (
    DEFAULT_API_CONNECT_OPTIONS,
    NOT_GIVEN,
    APIConnectOptions,
    LanguageCode,
    NotGivenOr,
    stt,
    utils,
)
from livekit.agents.inference import TurnDetector
from livekit.agents.utils import is_given
from livekit.agents.vad import VAD

from ..client.enrolment import load_voices
from ..client.frames import FrameInput
from ..client.options import Options, tidy_keyterms
from ..client.servers import Endpoint
from ..client.transcriber import transcribe
from ..client.turn_detector import local_detector
from ..client.vad import DefaultVAD
from ..core.audio import Pcm
from ..core.protocol import ModelInfo
from ..core.rewrite import tidy_replacements
from ..core.voices import VoiceTracker
from .speech_events import check_speaker_format, speech_data
from .stream import SpeechStream


class STT(stt.STT[Literal["options_updated"]]):
    """Speech to text on a `vibeasr serve` model server.

    Args:
        url: The server. Defaults to `VIBEASR_URL`, then to ws://127.0.0.1:8765.
        api_key: Its key. Defaults to `VIBEASR_API_KEY`.
        language: The language that is spoken. If it is left out the model may choose any, and
            events report "en". With None they report none.
        keyterms: Names and jargon that the model should expect.
        replace: Phrases, and what to write for each, as in `{"Cuba flow": "Kubeflow"}`.
        numerals: Write numbers as digits. docs/stt.md lists the languages.
        shared_mic: Tell apart several people on one microphone.
        num_speakers: How many people use a shared microphone, if you know.
        voices: A folder made by `vibeasr voices add`, whose people are then named.
        speaker_format: Puts the speaker into the text, as in `"{speaker}: {text}"`.
        keep_context: Let the model remember one utterance when it hears the next.
        vad: Any LiveKit VAD. None sends all audio, in the model's own cadence.
        endpoint_s: The silence that ends an utterance.
        turn_detector: LiveKit's local one, by default. With None, only the text prolongs a turn.
        interim_results: Report text while it is being spoken.
    """

    def __init__(
        self,
        *,
        url: str | None = None,
        api_key: str | None = None,
        language: NotGivenOr[str | None] = NOT_GIVEN,
        keyterms: Iterable[str] = (),
        replace: Mapping[str, str] | None = None,
        numerals: bool = False,
        shared_mic: bool = False,
        num_speakers: int | None = None,
        voices: str | os.PathLike[str] | None = None,
        speaker_format: str | None = None,
        keep_context: bool = False,
        vad: NotGivenOr[VAD | None] = NOT_GIVEN,
        endpoint_s: float = 0.5,
        turn_detector: NotGivenOr[TurnDetector | None] = NOT_GIVEN,
        interim_results: bool = True,
    ) -> None:
        super().__init__(
            capabilities=stt.STTCapabilities(
                streaming=True,
                interim_results=interim_results,
                diarization=True,
                keyterms=True,
                manual_flush=True,
            )
        )
        if speaker_format is not None:
            check_speaker_format(speaker_format)
        self.options = Options(
            Endpoint.resolve(url, api_key),
            vad if is_given(vad) else DefaultVAD(),
            language=_language(language) if is_given(language) else "en",
            language_given=is_given(language),
            keyterms=tidy_keyterms(keyterms),
            shared_mic=shared_mic,
            num_speakers=num_speakers,
            keep_context=keep_context,
            interims=interim_results,
            endpoint_s=endpoint_s,
            replacements=tidy_replacements(replace or {}),
            numerals=numerals,
            turn_detector=turn_detector if is_given(turn_detector) else local_detector(),
        )
        self._speaker_format = speaker_format
        self._enrolled = load_voices(voices) if voices is not None else ()
        # A session opens new streams for the same microphone, and its people keep their ids.
        self._voices = self.new_voice_tracker()
        self._session_keyterms: tuple[str, ...] = ()
        self._model: str | None = None
        self._streams: weakref.WeakSet[SpeechStream] = weakref.WeakSet()

    @property
    def model(self) -> str:
        """The server's model, once a stream has reached it."""
        return self._model or "unknown"

    @property
    def provider(self) -> str:
        return "vibeasr"

    def new_voice_tracker(self) -> VoiceTracker:
        return VoiceTracker(self._enrolled)

    def stream(
        self,
        *,
        language: NotGivenOr[str] = NOT_GIVEN,
        conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS,
    ) -> SpeechStream:
        stream = SpeechStream(
            self,
            self._options_for(language),
            conn_options,
            voices=self._voices,
            speaker_format=self._speaker_format,
            connected=self._connected,
        )
        self._streams.add(stream)
        return stream

    def update_options(
        self,
        *,
        language: NotGivenOr[str | None] = NOT_GIVEN,
        keyterms: NotGivenOr[Iterable[str]] = NOT_GIVEN,
        endpoint_s: NotGivenOr[float] = NOT_GIVEN,
    ) -> None:
        """Change open streams and listeners too.

        `endpoint_s` applies at once, even to a pause that has begun, and the others from the next
        utterance.
        """
        changes: dict[str, Any] = {}
        if is_given(language):
            changes |= {"language": _language(language), "language_given": True}
        if is_given(keyterms):
            changes["keyterms"] = tidy_keyterms(keyterms)
        if is_given(endpoint_s):
            changes["endpoint_s"] = endpoint_s
        self.options = dataclasses.replace(self.options, **changes)
        for stream in self._streams:
            stream.reconfigure(dataclasses.replace(stream.options, **changes))
        self.emit("options_updated")

    async def aclose(self) -> None:
        await asyncio.gather(*(stream.aclose() for stream in list(self._streams)))

    def _update_session_keyterms(self, keyterms: list[str]) -> None:
        self._session_keyterms = tidy_keyterms(keyterms)
        for stream in self._streams:
            stream.reconfigure(dataclasses.replace(stream.options, hints=self._session_keyterms))

    async def _recognize_impl(
        self,
        buffer: utils.AudioBuffer,
        *,
        language: NotGivenOr[str] = NOT_GIVEN,
        conn_options: APIConnectOptions,
    ) -> stt.SpeechEvent:
        pieces: list[Pcm] = [np.zeros(0, np.int16)]
        audio = FrameInput(pieces.append)
        for frame in [buffer] if isinstance(buffer, rtc.AudioFrame) else buffer:
            audio.push(frame)
        audio.flush()
        options = dataclasses.replace(self._options_for(language), vad=None)
        heard = await transcribe(np.concatenate(pieces), options, self._voices, retry=conn_options)
        if heard.model:
            self._connected(heard.model)
        data = speech_data(heard.finals, options.language, self._speaker_format, 0.0)
        return stt.SpeechEvent(
            stt.SpeechEventType.FINAL_TRANSCRIPT, utils.shortuuid("vibeasr_"), [data]
        )

    def _options_for(self, language: NotGivenOr[str]) -> Options:
        options = dataclasses.replace(self.options, hints=self._session_keyterms)
        if is_given(language):
            return dataclasses.replace(options, language=_language(language), language_given=True)
        return options

    def _connected(self, model: ModelInfo) -> None:
        self._model = model.name


def _language(language: str | None) -> str | None:
    return str(LanguageCode(language)) if language else None
