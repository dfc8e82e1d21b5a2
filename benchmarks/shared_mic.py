"""How well people on one microphone are told apart, through the server and the room listener.

Usage: python -m benchmarks.shared_mic SPEECH_FOLDER [PART]...
"""

import asyncio
import tempfile
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import conversations
from benchmarks.conversations import Conversation
from livekit_vibeasr import STT, Utterance
from livekit_vibeasr.client.enrolment import hear_voice, save_voice
from livekit_vibeasr.client.servers import Endpoint
from livekit_vibeasr.core.audio import to_pcm
from livekit_vibeasr.engines.base import Engine
from livekit_vibeasr.evaluation import scoring
from tests.support.labelled import FAULTS, LabelledEngine, right_speaker
from tests.support.parakeet import parakeet
from tests.support.serving import serve, transcribe
from tests.support.voices import speaker_embedder


async def listen(
    engine: Engine, recording: Conversation, voices: str | None = None
) -> list[Utterance]:
    async with serve(engine, load_speaker_embedder=speaker_embedder) as server:
        stt = STT(url=server.url, shared_mic=True, voices=voices, interim_results=False)
        return await transcribe(stt, {"mic": to_pcm(recording.audio)})


async def score(title: str, recordings: list[Conversation]) -> None:
    reference, hypothesis = [], []
    for each in recordings:
        reference += each.reference
        hypothesis += (
            scoring.row(each.name, final.speaker.id, final.start_s, final.end_s, final.text)
            for final in await listen(parakeet(), each)
        )
    people, ids = (
        len({(r["session_id"], r["speaker"]) for r in s}) for s in (reference, hypothesis)
    )
    print(
        f"{title}: cpWER {scoring.cpwer(reference, hypothesis):.1f}%, "
        f"WER {scoring.wer(reference, hypothesis):.1f}%, {ids} ids for {people} people"
    )


async def calls(speech: Path) -> None:
    await score("bank-calls, mixed", conversations.recorded(speech / "bank-calls"))
    await score("bank-calls, 0.25 s apart", conversations.close_turns(speech / "bank-calls"))


async def table(speech: Path) -> None:
    await score("read-english, shuffled", [conversations.round_table(speech / "read-english")])


async def alone(speech: Path) -> None:
    for name, recordings in (
        ("read-english", conversations.monologues(speech / "read-english")),
        ("bank-calls tracks", conversations.tracks(speech / "bank-calls")),
    ):
        kept = total = 0
        for each in recordings:
            heard = await listen(parakeet(), each)
            words = Counter(said.speaker.id for said in heard for _ in said.text.split())
            kept, total = kept + max(words.values()), total + words.total()
        print(f"one speaker, {name}: {kept} of {total} words keep one id")


async def labels(speech: Path) -> None:
    for title, recordings in (
        ("mixed", conversations.recorded(speech / "bank-calls")),
        ("0.25 s apart", conversations.close_turns(speech / "bank-calls")),
    ):
        for fault in FAULTS:
            right = total = 0
            for each in recordings:
                heard = await listen(LabelledEngine(each.audio, each.reference, fault), each)
                counts = right_speaker(each.reference, [(u.speaker.id, u.text) for u in heard])
                right, total = right + counts[0], total + counts[1]
            print(f"scripted labels, {title}, fault {fault}: {100 * right / total:.1f}% right")


async def names(speech: Path) -> None:
    """Enrol each person who is in two calls from the first, and play every other call."""
    folder = speech / "bank-calls"
    tracks = conversations.tracks(folder)
    speakers = [track.reference[0]["speaker"] for track in tracks]
    sources = {name: tracks[speakers.index(name)] for name in speakers if speakers.count(name) > 1}
    words: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as voices:
        async with serve(parakeet(), load_speaker_embedder=speaker_embedder) as server:
            for name, track in sources.items():
                pcm = to_pcm(track.audio)
                save_voice(voices, await hear_voice(name, pcm, Endpoint.resolve(server.url)))
        for call in conversations.recorded(folder):
            for said in await listen(parakeet(), call, voices):
                truth = _speaker_of(said, call)
                if truth in sources and sources[truth].name == call.name:
                    continue
                given = said.speaker.name if said.speaker.name in sources else None
                verdict = "unnamed" if not given else "right" if given == truth else "misnamed"
                words[f"{'enrolled' if truth in sources else 'stranger'}, {verdict}"] += len(
                    said.words
                )
    print(f"words, with {len(sources)} people enrolled: {dict(sorted(words.items()))}")


def _speaker_of(said: Utterance, call: Conversation) -> str:
    overlap_s: Counter[str] = Counter()
    for row in call.reference:
        shared_s = min(row["end_time"], said.end_s) - max(row["start_time"], said.start_s)
        overlap_s[row["speaker"]] += max(0, shared_s)
    return overlap_s.most_common(1)[0][0]


PARTS = {part.__name__: part for part in (calls, table, alone, labels, names)}


def main(speech: Path, parts: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """The parts are calls, table, alone, labels and names. All run by default."""
    for part in [PARTS[name] for name in parts or PARTS]:
        asyncio.run(part(speech))


if __name__ == "__main__":
    typer.run(main)
