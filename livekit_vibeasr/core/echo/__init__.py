"""Removal of one participant's voice from another's track; docs/echo.md describes the method."""

from .remover import EchoRemover
from .track import BLOCK_SAMPLES

__all__ = ["BLOCK_SAMPLES", "EchoRemover"]
