"""Tells LiveKit's workers about this package, so that they import it once for all their jobs."""

import threading
from importlib.metadata import version

from livekit.agents import Plugin


class _Plugin(Plugin):
    def __init__(self) -> None:
        super().__init__("vibeasr", version("livekit-vibeasr"), __name__.rpartition(".")[0])


def register() -> None:
    if threading.current_thread() is threading.main_thread():
        Plugin.register_plugin(_Plugin())
