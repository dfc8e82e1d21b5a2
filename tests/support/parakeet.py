"""The real Parakeet, loaded at most once per test run."""

import functools

from livekit_vibeasr.engines.load import CPU_MODEL, load_engine
from livekit_vibeasr.engines.plan import Placement


@functools.cache
def parakeet():
    """Return the shared engine. It works in any event loop, and nobody may close it."""
    return load_engine(Placement(CPU_MODEL))
