"""The golden cases, and a stand-in for the server that drives a recognizer."""

import json
from dataclasses import dataclass

import numpy as np

from livekit_vibeasr.core.protocol import Open
from livekit_vibeasr.engines.base import OfflineResult, Priority
from tests.support.offline import said
from tests.support.vibevoice import GOLDEN, Window, read_clip

EXPECTED = GOLDEN / "expected" / "streaming"
CASES = sorted(path.stem for path in EXPECTED.glob("*.json"))
UNCAPPED = [name for name in CASES if name != "meeting_capped"]
OFFLINE_EXPECTED = GOLDEN / "expected" / "offline"
OFFLINE_CASES = sorted(path.stem for path in OFFLINE_EXPECTED.glob("*.json"))


@dataclass
class Case:
    audio: np.ndarray
    context_info: str | None
    max_tokens: int
    texts: list[str]
    windows: list[Window]

    @property
    def options(self):
        return Open(keyterms=self.context_info.split(",") if self.context_info else ())


def read_case(name):
    case = json.loads((EXPECTED / f"{name}.json").read_bytes())
    with np.load(EXPECTED / f"{name}.npz") as arrays:
        rows = zip(case["chunks"], arrays["features"], arrays["first_logits"], strict=True)
    return Case(
        read_clip(case["clip"])[: case["num_samples"]],
        case["context_info"],
        case["max_new_tokens_per_chunk"],
        [chunk["text"] for chunk in case["chunks"]],
        [
            Window(c["index"], None, features, c["token_ids"], logits)
            for c, features, logits in rows
        ],
    )


@dataclass
class OfflineCase:
    audio: np.ndarray
    context: str
    prompt_ids: list[int]
    raw: str
    transcript: OfflineResult


def read_offline_case(name):
    case = json.loads((OFFLINE_EXPECTED / f"{name}.json").read_bytes())
    spoken = (entry for entry in case["parsed"] if "Speaker" in entry)
    return OfflineCase(
        read_clip(case["clip"]),
        case["context_info"] or "",
        case["prompt_ids"],
        case["raw"],
        OfflineResult(
            tuple(said(e["Start"], e["End"], e["Speaker"], e["Content"]) for e in spoken)
        ),
    )


async def say(recognizer, audio, *, step=None, interim=None):
    """Play one utterance, `step` samples at a time, and return its final segments.

    `interim` is awaited with the recognizer and the tail after every step.
    """
    segments, start, step = [], 0, step or len(audio)
    for end in range(step, len(audio) + step, step):
        while len(tail := audio[start:end]) >= recognizer.window_samples:
            decoded = await recognizer.commit_window(tail[: recognizer.window_samples])
            segments += [segment.shifted(start) for segment in decoded.segments]
            start += decoded.num_samples
        if interim:
            await interim(recognizer, tail)
    decoded = await recognizer.decode_tail(audio[start:], Priority.FINAL)
    recognizer.finish()
    return segments + [segment.shifted(start) for segment in decoded.segments]
