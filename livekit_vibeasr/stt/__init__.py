"""The LiveKit plugin: a light client of the model server."""

from .plugin import STT
from .registration import register
from .stream import SpeechStream
from .turn_handling import turn_handling
from .vad import WebRTCVAD

__all__ = ["STT", "SpeechStream", "WebRTCVAD", "turn_handling"]

register()
