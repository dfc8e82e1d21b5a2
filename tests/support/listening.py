"""A listener on a tone engine, with a record of all its events."""

import contextlib
from collections import defaultdict
from typing import get_args

from livekit_vibeasr import RoomListener
from livekit_vibeasr.room.events import EventName

from .serving import serve, tone_stt, until
from .tones import ToneEngine


class Heard:
    """`events[name]` lists the details of each event of that name."""

    def __init__(self, listener):
        self.listener = listener
        self.events = defaultdict(list)
        for name in get_args(EventName):
            listener.on(name, lambda *details, name=name: self.events[name].extend(details))

    @property
    def finals(self):
        return [utterance for utterance in self.events["utterance"] if utterance.is_final]

    def text(self, name):
        return " ".join(final.text for final in self.finals if final.speaker.name == name)

    def names(self, event):
        return [details.speaker.name for details in self.events[event]]

    async def wait_for(self, name, text):
        with contextlib.suppress(TimeoutError):
            await until(lambda: self.text(name) == text, 10)
        assert self.text(name) == text

    async def wait_for_audio(self, person):
        await until(lambda: any(a.track_id == person.track_id for a in self.events["audio"]))


@contextlib.asynccontextmanager
async def listening(room=None, engine=None, **options):
    engine = engine or ToneEngine()
    async with serve(engine) as server:
        listener = RoomListener(tone_stt(server.url), **options)
        async with contextlib.aclosing(listener):
            heard = Heard(listener)
            heard.engine, heard.server = engine, server
            if room:
                await listener.start(room)
            yield heard
