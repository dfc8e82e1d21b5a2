"""The utterances that the streams say. They are cut once, so that a stream costs little to play."""

from collections.abc import Iterable

import numpy as np

from ..core.audio import Pcm, to_samples
from ..stt.detector import Detector
from ..stt.outbox import Outbox
from ..stt.segmenter import Segmenter
from ..stt.vad import DefaultVAD

MAX_CLIP = to_samples(10)
"""Longer speech is split, so that a short run has enough finals."""
MAX_HEARD = to_samples(600)
_ENDPOINT_S = 0.5


async def find_clips(recording: Iterable[Pcm]) -> list[Pcm]:
    """Return what the plugin would send for each utterance of a recording's first 10 minutes."""
    outbox = Outbox(2 * MAX_HEARD)
    segmenter = Segmenter(outbox, _ENDPOINT_S, closed=lambda _: None)
    detector = Detector(DefaultVAD(), segmenter, changed=lambda: None, flushed=lambda: None)
    for pcm in recording:
        detector.push(pcm)
        if detector.pushed >= MAX_HEARD:
            break
    detector.end_input()
    await detector.run()
    spoken = [each.tape.read(each.tape.start, each.tape.end) for each in outbox.pending]
    return [clip for pcm in spoken for clip in np.array_split(pcm, -(-len(pcm) // MAX_CLIP))]
