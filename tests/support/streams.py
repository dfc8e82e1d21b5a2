"""Driving an STT stream directly."""

import asyncio

from .serving import until
from .tones import frames


class Recorded:
    """Reads a stream in the background. Use with `async with`."""

    def __init__(self, stream):
        self.stream = stream
        self.events = []
        self._task = asyncio.create_task(self._read())

    async def _read(self):
        async for event in self.stream:
            self.events.append(event)

    def push(self, pcm, **layout):
        for frame in frames(pcm, **layout):
            self.stream.push_frame(frame)

    def of(self, kind):
        return [event.alternatives[0] for event in self.events if event.type.value.startswith(kind)]

    def texts(self, kind="final"):
        return [data.text for data in self.of(kind)]

    @property
    def order(self):
        kinds = [event.type.value.split("_")[0] for event in self.events]
        return [kind for kind in kinds if kind != "recognition"]

    async def wait_for(self, kind, text):
        await until(lambda: text in self.texts(kind) or self._task.done())
        assert text in self.texts(kind)

    async def finish(self):
        """End the input, and return the finals that have words."""
        self.stream.end_input()
        await self.ended()
        return [data for data in self.of("final") if data.text]

    async def ended(self):
        await self._task

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.stream.aclose()
        await asyncio.gather(self._task, return_exceptions=True)


async def finals_of(stt, pcm, **layout):
    async with Recorded(stt.stream()) as heard:
        heard.push(pcm, **layout)
        return await heard.finish()
