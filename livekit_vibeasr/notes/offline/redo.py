"""Has the live model decode recorded speech again, with no time pressure."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from livekit.agents import APIConnectOptions
from livekit.agents.utils import aio

from ...core.audio import to_samples, to_seconds
from ...core.transcript import Span
from ...core.voices import VoiceTracker
from ...stt import events
from ...stt.options import Options
from ...stt.transcriber import Transcriber
from ..folder.audio import Reader
from ..folder.records import Stored
from ..threads import in_thread
from .client import retrying
from .plan import Piece

_PATIENT = APIConnectOptions(timeout=300.0, liveness_timeout=30.0)
_BACKLOG_S = 180.0


class Phrase(Stored):
    text: str
    start_s: float
    end_s: float
    voice: str | None = None
    name: str | None = None


class Redone(Stored):
    """`lost` is where the model failed."""

    model: str | None = None
    phrases: list[Phrase]
    lost: list[Span]


async def redo(
    options: Options, voices: VoiceTracker, reader: Reader, pieces: Sequence[Piece]
) -> Redone:
    """Decode pieces of one track, in order."""
    models: list[str | None] = [None]
    phrases, lost = list[Phrase](), list[Span]()

    def collect(event: events.Event) -> None:
        match event:
            case events.Connected(model):
                models.append(model.name)
            case events.Transcript("final"):
                phrases.extend(map(_phrase, event.phrases))
            case events.Lost(start, end):
                lost.append(Span(to_seconds(start), to_seconds(end)))

    options = replace(options, interims=False, recorded=True)
    transcriber = Transcriber(options, voices, collect, backlog_s=_BACKLOG_S)
    tasks = [
        asyncio.create_task(_feed(transcriber, reader, pieces)),
        asyncio.create_task(retrying(lambda: transcriber.run(_PATIENT))),
    ]
    try:
        await asyncio.gather(*tasks)
    finally:
        await aio.cancel_and_wait(*tasks)
        await transcriber.aclose()
    return Redone(model=models[-1], phrases=phrases, lost=lost)


async def _feed(transcriber: Transcriber, reader: Reader, pieces: Sequence[Piece]) -> None:
    for piece in pieces:
        if to_samples(piece.start_s) > transcriber.position:
            transcriber.jump(to_samples(piece.start_s))
        audio = reader.pieces(piece.track, piece.start_s, piece.end_s)
        while (pcm := await in_thread(next, audio, None)) is not None:
            transcriber.push(pcm)
            await transcriber.wait_for_room()
    transcriber.end_input()


def _phrase(phrase: events.Phrase) -> Phrase:
    return Phrase(
        text=phrase.text,
        start_s=to_seconds(phrase.start),
        end_s=to_seconds(phrase.end),
        voice=phrase.voice.id if phrase.voice else None,
        name=phrase.voice.name if phrase.voice else None,
    )
