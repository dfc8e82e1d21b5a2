"""Has each loaded model transcribe a few seconds of known speech, before the server is ready.

A wrong kernel, precision or setting raises no error: the model only writes wrong words.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path

import numpy as np

from ..core.audio import Waveform, to_samples, to_waveform
from ..core.protocol import Open, Segment
from ..core.text import word_keys
from ..engines.base import Engine, ModelError, OfflineEngine, Priority
from ..engines.load import identify, summarise
from ..engines.plan import Placement, Plan
from ..media import read_audio

logger = logging.getLogger(__name__)

SAID = (
    "Then we have decided to move the launch to the twentieth of March. "
    "John, can you fix the payment page by Thursday?"
)
_TRACK = Path(__file__).with_name("demo_meeting") / "Maya.opus"
_CLIP = slice(to_samples(21.4), to_samples(30.0))
"""Three of VibeVoice's chunks, since some faults leave the first one right."""

TIMEOUT_S = 600.0
"""Enough for the 7B on a CPU."""
_MAX_QUOTED_CHARS = 200


async def check_engines(plan: Plan, live: Engine | None, offline: OfflineEngine | None) -> None:
    """Raise `ModelError` if a published checkpoint gets most of the words wrong."""
    if live and plan.live:
        await _check(plan.live, partial(transcribe_live, live))
    if offline and plan.offline:
        await _check(plan.offline, partial(_transcribe_offline, offline))


async def _check(
    placement: Placement, transcribe: Callable[[Waveform], Coroutine[None, None, Sequence[Segment]]]
) -> None:
    spec = identify(placement.model)
    if spec.shape is None:
        return  # Nothing says what a model of an unknown shape should hear.
    audio = to_waveform(np.concatenate(list(read_audio(_TRACK)))[_CLIP])
    try:
        segments = await asyncio.wait_for(transcribe(audio), TIMEOUT_S)
    except Exception as error:
        raise ModelError(
            f"{placement} failed its start-up check ({summarise(error)}): "
            f"{_likely_cause(placement)}"
        ) from error
    heard = " ".join(word for segment in segments for word in segment.text.split())
    if is_mostly_right(heard):
        logger.info("%s passed its start-up check", placement.model)
        return
    fault = (
        f'{placement} failed its start-up check. It heard "{heard[:_MAX_QUOTED_CHARS]}" '
        f'for "{SAID}": {_likely_cause(placement)}'
    )
    if spec.revision:
        raise ModelError(fault)
    logger.warning("%s. It is served all the same, as it may be tuned for another language", fault)


def is_mostly_right(heard: str) -> bool:
    """Extra words count as wrong too, so that a repetition loop fails."""
    said_words, heard_words = word_keys(SAID), word_keys(heard)
    blocks = SequenceMatcher(None, said_words, heard_words, autojunk=False).get_matching_blocks()
    return 2 * sum(block.size for block in blocks) >= max(len(said_words), len(heard_words))


async def transcribe_live(engine: Engine, audio: Waveform) -> list[Segment]:
    """Make the calls that a stream does, so that caches and drafts take part."""
    recognizer, segments = engine.open(Open(language="en")), list[Segment]()
    try:
        while len(audio) > recognizer.window_samples:
            decoded = await recognizer.commit_window(audio[: recognizer.window_samples])
            segments += decoded.segments
            audio = audio[decoded.num_samples :]
        await recognizer.decode_tail(audio[: len(audio) // 2 + 1], Priority.FINAL)
        return [*segments, *(await recognizer.decode_tail(audio, Priority.FINAL)).segments]
    finally:
        recognizer.close()


async def _transcribe_offline(engine: OfflineEngine, audio: Waveform) -> Sequence[Segment]:
    return (await engine.transcribe(audio, "")).segments


def _likely_cause(placement: Placement) -> str:
    if placement.is_quantised:
        return "the likely cause is its quantised weights, so try a smaller model without them"
    if placement.vllm:
        return f"the likely cause is one of the --vllm settings ({', '.join(placement.vllm)})"
    if placement.vllm is not None:
        return "the likely cause is vLLM's kernels on this device, so try --engine transformers"
    if placement.device != "cpu":
        return "the likely cause is the GPU's driver or torch's kernels for it, so try --device cpu"
    return (
        "the likely cause is a damaged download or an untested torch or transformers, "
        "so download the model again, or install livekit-vibeasr afresh"
    )
