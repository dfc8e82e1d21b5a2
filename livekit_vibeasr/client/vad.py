"""The default voice activity detector, and a cheaper one."""

import time
from abc import abstractmethod
from collections.abc import Callable

import numpy as np
import soxr
import webrtcvad
from livekit import local_inference, rtc
from livekit.agents import vad

from ..core.audio import SAMPLE_RATE, Pcm, Tape, to_pcm, to_waveform
from ..core.endpointing import PAUSE_S
from .frames import FrameInput, to_frame

_RATE = 16_000
_PREFIX_S = 0.3
_MAX_BUFFERED_S = 60
_STARTS_AT, _ENDS_AT = 0.5, 0.35  # probabilities of speech

# Fitted on the calls, meetings and music of docs/accuracy.md. A level that fell three times as
# fast opened twice as often on the noise between a call's turns.
_LEVEL_RMS = 1500
_LEVEL_FALL = 0.99  # 2.7 dB a second
_MAX_GAIN = 100
_SURE = 0.95
_SURE_WINDOWS = _PAUSE_WINDOWS = 8

_Judge = Callable[[Pcm], float]
"""Takes one stream's next window, and returns the probability that it is speech."""


class _WindowedVAD(vad.VAD):
    """A LiveKit VAD on a detector that judges 16 kHz audio a window at a time."""

    def __init__(
        self, window_s: float, min_speech_duration: float, min_silence_duration: float
    ) -> None:
        super().__init__(capabilities=vad.VADCapabilities(update_interval=window_s))
        self.min_speech_duration = min_speech_duration
        self.min_silence_duration = min_silence_duration

    @property
    def provider(self) -> str:
        return "vibeasr"

    @abstractmethod
    def new_judge(self) -> _Judge: ...

    def stream(self) -> vad.VADStream:
        return _WindowedStream(self)


class DefaultVAD(_WindowedVAD):
    """LiveKit's bundled Silero. The speech detector knows its habits, and no other VAD's."""

    def __init__(self) -> None:
        super().__init__(local_inference.VAD_WINDOW_SAMPLES / _RATE, 0.05, PAUSE_S)

    @property
    def model(self) -> str:
        return "silero"

    def new_judge(self) -> _Judge:
        return _LevelledSilero()


class _LevelledSilero:
    """Silero, made to hear quiet speech.

    Quiet audio is turned up first. And since Silero adapts to a voice, and then misses a weaker
    one, a second copy forgets each voice at its next pause. It does so only after clear speech,
    because a copy that has just started is more easily taken in by music.
    """

    def __init__(self) -> None:
        self._adapted, self._forgetful = local_inference.VAD(), local_inference.VAD()
        self._peak_rms = 0.0
        self._num_sure = self._num_silent = 0

    def __call__(self, window: Pcm) -> float:
        self._peak_rms = max(float(window.std()), self._peak_rms * _LEVEL_FALL)
        gain = min(_MAX_GAIN, _LEVEL_RMS / max(self._peak_rms, 1.0))
        if gain > 1:
            window = to_pcm(to_waveform(window) * np.float32(gain))
        probability = max(self._adapted.predict(window), self._forgetful.predict(window))
        self._num_sure += probability > _SURE
        self._num_silent = self._num_silent + 1 if probability < _ENDS_AT else 0
        if self._num_silent == _PAUSE_WINDOWS:
            if self._num_sure >= _SURE_WINDOWS:
                self._forgetful.reset()
            self._num_sure = 0
        return probability


class WebRTCVAD(_WindowedVAD):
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
        super().__init__(0.03, min_speech_duration, min_silence_duration)
        self.mode = mode

    @property
    def model(self) -> str:
        return "webrtcvad"

    def new_judge(self) -> _Judge:
        detector = webrtcvad.Vad(self.mode)
        return lambda window: float(detector.is_speech(window.tobytes(), _RATE))


class _WindowedStream(vad.VADStream):
    def __init__(self, parent: _WindowedVAD) -> None:
        super().__init__(parent)
        self._parent = parent

    async def _main_task(self) -> None:
        run = _WindowedState(self._parent, self._event_ch.send_nowait)
        async for item in self._input_ch:
            if isinstance(item, rtc.AudioFrame):
                run.input.push(item)
            else:
                run = _WindowedState(self._parent, self._event_ch.send_nowait)


class _WindowedState:
    """The detector's state between two flushes. Durations count windows."""

    def __init__(self, options: _WindowedVAD, emit: Callable[[vad.VADEvent], None]) -> None:
        self._options = options
        self._emit = emit
        self._window_s = options.capabilities.update_interval
        self._probability_of = options.new_judge()
        self.input = FrameInput(self._push)
        self._resampler = soxr.ResampleStream(SAMPLE_RATE, _RATE, 1, quality="QQ")
        self._heard = Tape()
        self._narrow = Tape()
        self._speaking = False
        self._windows = self._changed_at = self._speech = self._silence = 0

    def _push(self, pcm: Pcm) -> None:
        self._heard.append(pcm)
        self._narrow.append(to_pcm(self._resampler.resample_chunk(to_waveform(pcm))))
        size = round(self._window_s * _RATE)
        while len(self._narrow) >= size:
            window = self._narrow.read(self._narrow.start, self._narrow.start + size)
            self._narrow.forget_before(self._narrow.start + size)
            self._judge(window)

    def _judge(self, window: Pcm) -> None:
        began = time.perf_counter()
        probability = self._probability_of(window)
        voiced = probability >= (_ENDS_AT if self._speaking else _STARTS_AT)
        self._windows += 1
        self._speech, self._silence = (self._speech + 1, 0) if voiced else (0, self._silence + 1)
        held = self._windows - self._changed_at
        event = self._event(vad.VADEventType.INFERENCE_DONE, 1)
        event.probability, event.inference_duration = probability, time.perf_counter() - began
        event.speech_duration, event.silence_duration = (
            (held * self._window_s, 0.0) if self._speaking else (0.0, held * self._window_s)
        )
        self._emit(event)
        if not self._speaking and voiced:
            if self._speech * self._window_s >= self._options.min_speech_duration:
                self._change(vad.VADEventType.START_OF_SPEECH, self._speech, self._speech)
        elif (
            self._speaking and self._silence * self._window_s >= self._options.min_silence_duration
        ):
            self._change(vad.VADEventType.END_OF_SPEECH, self._silence, held)
        keep_s = _MAX_BUFFERED_S if self._speaking else _PREFIX_S + self._speech * self._window_s
        self._heard.forget_before(round((self._windows * self._window_s - keep_s) * SAMPLE_RATE))

    def _change(self, kind: vad.VADEventType, since: int, length: int) -> None:
        self._speaking = not self._speaking
        self._changed_at = self._windows - since
        event = self._event(kind, length + round(_PREFIX_S / self._window_s))
        event.speech_duration = (length - self._silence) * self._window_s
        event.silence_duration = self._silence * self._window_s
        self._emit(event)

    def _event(self, kind: vad.VADEventType, windows_of_audio: int) -> vad.VADEvent:
        size = round(self._window_s * SAMPLE_RATE)
        end = self._windows * size
        return vad.VADEvent(
            type=kind,
            samples_index=end,
            timestamp=self._windows * self._window_s,
            speech_duration=0.0,
            silence_duration=0.0,
            frames=[to_frame(self._heard.read(end - windows_of_audio * size, end))],
            speaking=self._speaking,
            raw_accumulated_speech=self._speech * self._window_s,
            raw_accumulated_silence=self._silence * self._window_s,
        )
