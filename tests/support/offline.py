"""An offline engine that says what a test tells it to."""

import asyncio

from livekit_vibeasr.core.audio import to_samples
from livekit_vibeasr.core.protocol import Segment
from livekit_vibeasr.engines.base import Vitals


def said(start_s, end_s, label, text):
    return Segment(text=text, start=to_samples(start_s), end=to_samples(end_s), label=label)


class ScriptedOffline:
    """`script` is given the audio and the context, and returns an `OfflineResult` or raises.

    Attributes:
        gate: Clear it to hold every job.
        calls: The audio and the context of each job that has started.
    """

    name = "scripted-offline"
    vitals = Vitals()

    def __init__(self, script):
        self.script, self.calls, self.cancelled = script, [], 0
        self.gate = asyncio.Event()
        self.gate.set()

    async def transcribe(self, audio, context):
        self.calls.append((audio, context))
        try:
            await self.gate.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        return self.script(audio, context)

    async def aclose(self):
        pass
