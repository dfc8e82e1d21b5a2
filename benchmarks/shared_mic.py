"""How well people on one microphone are told apart, through the server and the room listener.

Usage: python -m benchmarks.shared_mic SPEECH_FOLDER [PART]...
"""

import asyncio
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Annotated
from unittest import mock

import numpy as np
import typer

from benchmarks import conversations
from benchmarks.conversations import Conversation
from benchmarks.offline_pass import Scores, meet
from livekit_vibeasr import STT, RoomListener, Speaker, Utterance
from livekit_vibeasr.client.enrolment import hear_voice, save_voice
from livekit_vibeasr.client.servers import Endpoint
from livekit_vibeasr.core.audio import to_pcm, to_samples
from livekit_vibeasr.core.voices import VoiceTracker
from livekit_vibeasr.engines.base import Engine
from livekit_vibeasr.engines.voices.embedder import SegmentEmbedder
from livekit_vibeasr.evaluation import scoring
from tests.support.labelled import FAULTS, LabelledEngine, right_speaker
from tests.support.parakeet import parakeet
from tests.support.serving import serve, transcribe
from tests.support.voices import speaker_embedder

COST_S = 60


async def listen(
    engine: Engine, recording: Conversation, voices: str | None = None
) -> list[Utterance]:
    async with serve(engine, load_speaker_embedder=speaker_embedder) as server:
        stt = STT(url=server.url, shared_mic=True, voices=voices, interim_results=False)
        return await transcribe(stt, {"mic": to_pcm(recording.audio)})


async def sets(speech: Path) -> None:
    """Record each conversation as a meeting, and score its live text and its minutes."""
    pooled = Scores([], [], [])
    async with serve(parakeet(), load_speaker_embedder=speaker_embedder) as server:
        for name in conversations.SETS:
            scores = Scores([], [], [])
            for each in conversations.recorded(speech / name):
                scores.reference += each.reference
                tracks = {"mic": to_pcm(each.audio)}
                await meet(each.name, server.url, tracks, scores, shared_mics=["mic"])
            pooled.reference += scores.reference
            pooled.live += scores.live
            pooled.final += scores.final
            _report(name, scores)
    _report("Pooled", pooled)


def _report(title: str, scores: Scores) -> None:
    def count(rows: list[scoring.Row]) -> int:
        return len({(row["session_id"], row["speaker"]) for row in rows})

    for name, rows in (("live", scores.live), ("minutes", scores.final)):
        print(
            f"{title}, {name}: WER {scoring.wer(scores.reference, rows):.1f}, "
            f"cpWER {scoring.cpwer(scores.reference, rows):.1f}, "
            f"{count(rows)} ids for {count(scores.reference)} people",
            flush=True,
        )


async def cost(speech: Path) -> None:
    """Play an interview in real time with interims, and time the work on voices in CPU seconds."""
    audio = conversations.recorded(speech / "clinic-interviews")[0].audio[: to_samples(COST_S)]
    embedding_s, clustering_s, added_s = [], [], []
    last_decode_s = 0.0
    annotate, assign = SegmentEmbedder._annotate, VoiceTracker.assign

    def timed_annotate(self, segments, audio, is_interim):
        nonlocal last_decode_s
        began = time.thread_time()
        try:
            return annotate(self, segments, audio, is_interim)
        finally:
            embedding_s.append(time.thread_time() - began)
            last_decode_s = last_decode_s if is_interim else embedding_s[-1]

    def timed_assign(self, segments, *, learn):
        began = time.thread_time()
        voices = assign(self, segments, learn=learn)
        clustering_s.append(time.thread_time() - began)
        if learn and segments:
            added_s.append(last_decode_s + clustering_s[-1])
        return voices

    speaker_embedder()
    async with serve(parakeet(), load_speaker_embedder=speaker_embedder) as server:
        listener = RoomListener(STT(url=server.url, shared_mic=True))
        with (
            mock.patch.object(SegmentEmbedder, "_annotate", timed_annotate),
            mock.patch.object(VoiceTracker, "assign", timed_assign),
        ):
            await listener.play({Speaker("mic", "mic"): to_pcm(audio)}, realtime=True)
        await listener.aclose()
    median_ms, p95_ms = 1000 * np.percentile(added_s, [50, 95])
    print(
        f"{len(added_s)} finals, of {len(clustering_s)} results: {median_ms:.0f} ms added at the "
        f"median and {p95_ms:.0f} at p95; {sum(embedding_s) / COST_S:.4f} of a core on the server "
        f"and {sum(clustering_s) / COST_S:.4f} in the client"
    )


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


PARTS = {part.__name__: part for part in (sets, alone, labels, names, cost)}


def main(speech: Path, parts: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """The parts are sets, alone, labels, names and cost. All run by default."""
    for part in [PARTS[name] for name in parts or PARTS]:
        asyncio.run(part(speech))


if __name__ == "__main__":
    typer.run(main)
