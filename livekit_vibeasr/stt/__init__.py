"""The adapter from the client to LiveKit's STT interface."""

import threading
from importlib.metadata import version

from livekit.agents import Plugin

from .plugin import STT
from .stream import SpeechStream
from .turn_handling import turn_handling

__all__ = ["STT", "SpeechStream", "turn_handling"]


class _Plugin(Plugin):
    """Tells LiveKit's workers of this package, so that they import it once for all their jobs."""


if threading.current_thread() is threading.main_thread():
    Plugin.register_plugin(_Plugin("vibeasr", version("livekit-vibeasr"), __name__))
