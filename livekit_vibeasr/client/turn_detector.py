"""Asks LiveKit's local end-of-turn model how each pause sounds, while its words are decoded.

The model is called directly. A `TurnDetector` gives only its thresholds and is never streamed to,
so no audio can reach LiveKit Cloud from here.
"""

import asyncio
import logging
from collections.abc import Callable

import numpy as np
import soxr
from livekit import local_inference
from livekit.agents import LanguageCode
from livekit.agents.inference import TurnDetector
from livekit.agents.utils import aio

from ..core.audio import SAMPLE_RATE, Pcm
from .speech import SpeechAudio

logger = logging.getLogger(__name__)

_RATE = 16_000
_HEARD_SAMPLES = local_inference.EOT_MAX_SAMPLES * SAMPLE_RATE // _RATE


def local_detector() -> TurnDetector:
    return TurnDetector(version="v1-mini")


def check_local(detector: object) -> None:
    if not isinstance(detector, TurnDetector) or detector.model != "turn-detector-v1-mini":
        raise ValueError(
            "the turn detector must be LiveKit's local one, which sends no audio to LiveKit Cloud: "
            'inference.TurnDetector(version="v1-mini")'
        )


async def measure_doubt(detector: TurnDetector, pcm: Pcm, language: str | None) -> float:
    """Return how far the end of some audio is below the detector's threshold, from 0 to 1."""
    threshold = await detector.unlikely_threshold(LanguageCode(language) if language else None)
    probability = await asyncio.to_thread(_probability_of_end, pcm)
    return max(0.0, 1 - probability / threshold) if threshold else 0.0


def _probability_of_end(pcm: Pcm) -> float:
    return local_inference.EOT().predict(soxr.resample(pcm[-_HEARD_SAMPLES:], SAMPLE_RATE, _RATE))


class PauseJudge:
    """Keeps the end of one stream's speech, and reports the position and doubt of each pause.

    It judges one pause at a time, and skips to the latest. Nothing waits for it.
    """

    def __init__(self, report: Callable[[int, float], None]) -> None:
        self._report = report
        self._recent: Pcm = np.zeros(0, np.int16)
        self._next: tuple[int, Pcm] | None = None
        self._tasks = aio.TaskSet()
        self._busy = False

    def hear(self, audio: SpeechAudio, detector: TurnDetector, language: str | None) -> None:
        self._recent = np.concatenate([self._recent, audio.pcm])[-_HEARD_SAMPLES:]
        if audio.paused and len(audio.pcm):
            self._next = audio.offset + len(audio.pcm), self._recent
            if not self._busy:
                self._busy = True
                self._tasks.create_task(self._judge(detector, language))
        if audio.boundary:
            self._recent = self._recent[:0]

    async def aclose(self) -> None:
        await aio.cancel_and_wait(*self._tasks.tasks)

    async def _judge(self, detector: TurnDetector, language: str | None) -> None:
        try:
            while self._next:
                (position, pcm), self._next = self._next, None
                self._report(position, await measure_doubt(detector, pcm, language))
            self._busy = False
        except Exception:  # The judge stays busy, so this stream does not try again.
            logger.exception("The turn detector failed, so only the text will prolong a turn")
