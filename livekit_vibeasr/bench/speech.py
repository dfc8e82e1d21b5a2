"""The utterances that the streams say. They are cut once, so that a stream costs little to play."""

from collections.abc import Iterable

import numpy as np

from ..client.speech import find_speech
from ..client.vad import DefaultVAD
from ..core.audio import Pcm, Tape, to_samples

MAX_CLIP = to_samples(10)
"""Longer speech is split, so that a short run has enough finals."""
MAX_HEARD = to_samples(600)
_ENDPOINT_S = 0.5


async def find_clips(recording: Iterable[Pcm]) -> list[Pcm]:
    """Return what the plugin would send for each utterance of a recording's first 10 minutes."""
    heard = Tape()
    for pcm in recording:
        heard.append(pcm)
        if len(heard) >= MAX_HEARD:
            break
    stretches = await find_speech([(0, heard.read(0, heard.end))], DefaultVAD(), _ENDPOINT_S)
    spoken = [stretch.pcm for stretch in stretches]
    return [clip for pcm in spoken for clip in np.array_split(pcm, -(-len(pcm) // MAX_CLIP))]
