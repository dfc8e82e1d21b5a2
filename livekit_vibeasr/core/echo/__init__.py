"""Removal of one participant's voice from another's track. docs/echo.md lists its limits.

1. history.py takes a fingerprint of each block. It has no phase, so that a match survives Opus.
2. leaks.py lets the blocks vote on each pair of tracks and each lag. It predicts a leak's echo as
   the source's power in each band, times a learned gain, plus a reverberant tail. A leak is
   remembered through a mute, and is forgotten a second or two of speech after it stops.
3. suppressor.py closes a track that holds only echo, and otherwise turns down the echo's bands.
"""

from .history import BLOCK_SAMPLES
from .remover import EchoRemover

__all__ = ["BLOCK_SAMPLES", "EchoRemover"]
