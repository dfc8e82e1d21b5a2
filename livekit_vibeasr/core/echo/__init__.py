"""Removal of one participant's voice from another's track; docs/echo.md describes the method."""

from .history import BLOCK_SAMPLES
from .remover import EchoRemover

__all__ = ["BLOCK_SAMPLES", "EchoRemover"]
