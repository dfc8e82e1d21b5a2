"""Has the live model decode recorded speech again, with no time pressure."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from ...client.options import Options
from ...client.retry import FINAL_PASS
from ...client.transcriber import transcribe
from ...core.audio import Pcm, to_samples
from ...core.transcript import Span, Utterance
from ...core.voices import VoiceTracker
from ..folder.audio import Reader
from ..folder.records import Stored
from ..threads import in_thread
from .plan import Piece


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
    options = replace(options, recorded=True)
    heard = await transcribe(_audio(reader, pieces), options, voices, retry=FINAL_PASS)
    model = heard.model.name if heard.model else None
    phrases = list(map(_phrase, heard.finals))
    return Redone(model=model, phrases=phrases, lost=[gap.span for gap in heard.gaps])


async def _audio(reader: Reader, pieces: Sequence[Piece]) -> AsyncIterator[tuple[int, Pcm]]:
    for piece in pieces:
        offset = to_samples(piece.start_s)
        audio = reader.pieces(piece.track, piece.start_s, piece.end_s)
        while (pcm := await in_thread(next, audio, None)) is not None:
            yield offset, pcm
            offset += len(pcm)


def _phrase(final: Utterance) -> Phrase:
    voice, name = final.speaker.voice, final.speaker.name
    enrolled = name if voice and name != voice else None
    return Phrase(
        text=final.text, start_s=final.start_s, end_s=final.end_s, voice=voice, name=enrolled
    )
