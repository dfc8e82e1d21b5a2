"""The default voice activity detector, and a cheaper one."""

import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import ParamSpec, TypeVar

import numpy as np
import soxr
import webrtcvad
from livekit import rtc
from livekit.agents import inference, vad

from ..core.audio import SAMPLE_RATE, Pcm, Tape, to_pcm, to_waveform
from ..core.endpointing import PAUSE_S
from .frames import FrameInput, to_frame

P = ParamSpec("P")
T = TypeVar("T")

_WEBRTC_RATE = 16_000
_WINDOW_S = 0.03
_PREFIX_S = 0.3
_MAX_BUFFERED_S = 60


class _Inline(Executor):
    """Runs work at once. Silero judges a window in less time than a hand-over to a thread takes."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        result: Future[T] = Future()
        result.set_result(fn(*args, **kwargs))
        return result


class DefaultVAD(inference.VAD):
    """LiveKit's bundled Silero. The speech detector knows its habits, and no other VAD's."""

    def __init__(self) -> None:
        super().__init__(min_silence_duration=PAUSE_S, executor=_Inline())


class WebRTCVAD(vad.VAD):
    """A LiveKit VAD on WebRTC's detector. It is cheap, but takes most music for speech.

    Args:
        mode: From 0 to 3. Higher rejects more noise, and misses more quiet speech.
        min_speech_duration: Seconds of speech that start an utterance.
        min_silence_duration: Seconds of silence that end it.
    """

    def __init__(
        self,
        *,
        mode: int = 3,
        min_speech_duration: float = 0.09,
        min_silence_duration: float = 0.25,
    ) -> None:
        if mode not in range(4):
            raise ValueError("mode must be 0, 1, 2 or 3")
        super().__init__(capabilities=vad.VADCapabilities(update_interval=_WINDOW_S))
        self.mode = mode
        self.min_speech_duration = min_speech_duration
        self.min_silence_duration = min_silence_duration

    @property
    def model(self) -> str:
        return "webrtcvad"

    @property
    def provider(self) -> str:
        return "vibeasr"

    def stream(self) -> vad.VADStream:
        return _WebRTCStream(self)


class _WebRTCStream(vad.VADStream):
    def __init__(self, parent: WebRTCVAD) -> None:
        super().__init__(parent)
        self._parent = parent

    async def _main_task(self) -> None:
        run = _WebRTCState(self._parent, self._event_ch.send_nowait)
        async for item in self._input_ch:
            if isinstance(item, rtc.AudioFrame):
                run.input.push(item)
            else:
                run = _WebRTCState(self._parent, self._event_ch.send_nowait)


class _WebRTCState:
    """The detector's state between two flushes. Durations count windows."""

    def __init__(self, options: WebRTCVAD, emit: Callable[[vad.VADEvent], None]) -> None:
        self._options = options
        self._emit = emit
        self._detector = webrtcvad.Vad(options.mode)
        self.input = FrameInput(self._push)
        self._resampler = soxr.ResampleStream(SAMPLE_RATE, _WEBRTC_RATE, 1, quality="LQ")
        self._heard = Tape()
        self._narrow = Tape()
        self._speaking = False
        self._windows = self._changed_at = self._speech = self._silence = 0

    def _push(self, pcm: Pcm) -> None:
        self._heard.append(pcm)
        self._narrow.append(to_pcm(self._resampler.resample_chunk(to_waveform(pcm))))
        size = round(_WINDOW_S * _WEBRTC_RATE)
        while len(self._narrow) >= size:
            window = self._narrow.read(self._narrow.start, self._narrow.start + size)
            self._narrow.forget_before(self._narrow.start + size)
            self._judge(window.astype(np.int16).tobytes())

    def _judge(self, window: bytes) -> None:
        began = time.perf_counter()
        voiced = self._detector.is_speech(window, _WEBRTC_RATE)
        self._windows += 1
        self._speech, self._silence = (self._speech + 1, 0) if voiced else (0, self._silence + 1)
        held = self._windows - self._changed_at
        event = self._event(vad.VADEventType.INFERENCE_DONE, 1)
        event.probability, event.inference_duration = float(voiced), time.perf_counter() - began
        event.speech_duration, event.silence_duration = (
            (held * _WINDOW_S, 0.0) if self._speaking else (0.0, held * _WINDOW_S)
        )
        self._emit(event)
        if not self._speaking and voiced:
            if self._speech * _WINDOW_S >= self._options.min_speech_duration:
                self._change(vad.VADEventType.START_OF_SPEECH, self._speech, self._speech)
        elif self._speaking and self._silence * _WINDOW_S >= self._options.min_silence_duration:
            self._change(vad.VADEventType.END_OF_SPEECH, self._silence, held)
        keep_s = _MAX_BUFFERED_S if self._speaking else _PREFIX_S + self._speech * _WINDOW_S
        self._heard.forget_before(round((self._windows * _WINDOW_S - keep_s) * SAMPLE_RATE))

    def _change(self, kind: vad.VADEventType, since: int, length: int) -> None:
        self._speaking = not self._speaking
        self._changed_at = self._windows - since
        event = self._event(kind, length + round(_PREFIX_S / _WINDOW_S))
        event.speech_duration = (length - self._silence) * _WINDOW_S
        event.silence_duration = self._silence * _WINDOW_S
        self._emit(event)

    def _event(self, kind: vad.VADEventType, windows_of_audio: int) -> vad.VADEvent:
        size = round(_WINDOW_S * SAMPLE_RATE)
        end = self._windows * size
        return vad.VADEvent(
            type=kind,
            samples_index=end,
            timestamp=self._windows * _WINDOW_S,
            speech_duration=0.0,
            silence_duration=0.0,
            frames=[to_frame(self._heard.read(end - windows_of_audio * size, end))],
            speaking=self._speaking,
            raw_accumulated_speech=self._speech * _WINDOW_S,
            raw_accumulated_silence=self._silence * _WINDOW_S,
        )
