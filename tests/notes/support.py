"""Meetings of tones, recorded and finished against a real server."""

import asyncio
import contextlib
import itertools
import json
from unittest import mock

import numpy as np
from aiohttp import web
from livekit import rtc

from livekit_vibeasr import NoteTaker, RoomListener, Speaker
from livekit_vibeasr.core.audio import to_seconds, to_waveform
from livekit_vibeasr.core.protocol import Segment
from livekit_vibeasr.engines.base import OfflineResult
from livekit_vibeasr.notes.finisher import Finisher
from livekit_vibeasr.notes.pending import PendingPass
from livekit_vibeasr.notes.retention import expire_audio
from livekit_vibeasr.notes.store.audio import AudioReader, RecordedAudio
from livekit_vibeasr.notes.store.folder import MeetingFolder
from livekit_vibeasr.notes.store.store import open_store
from tests.support.offline import ScriptedOffline
from tests.support.serving import free_port, serve, tone_stt
from tests.support.tones import ToneEngine, read, script

TALK = {
    "ana": script(0.5, "good morning", 3.0, "what time is it", 3.0),
    "ben": script(2.0, "hello there", 2.2, "ten thanks", 2.0),
}
LIVE = [
    ("ana", "good morning"),
    ("ben", "hello there"),
    ("ana", "what time is it"),
    ("ben", "ten thanks"),
]
FINAL = [(name, text.upper()) for name, text in LIVE]


def shout(audio, context="", per_segment=3):
    """Read the tones in capitals, under one speaker, in segments that span people."""
    words = read(audio)
    groups = [words[at : at + per_segment] for at in range(0, len(words), per_segment)]
    return OfflineResult(
        tuple(
            Segment(
                text=" ".join(word.text.upper() for word in group),
                start=group[0].start,
                end=group[-1].end,
                label=0,
            )
            for group in groups
        )
    )


@contextlib.asynccontextmanager
async def serving(script=shout, engine=None, **options):
    """A server, with its `engine` and `offline`. With no script it has no offline model."""
    engine, offline = engine or ToneEngine(), script and ScriptedOffline(script)
    async with serve(engine, offline=offline, **options) as server:
        server.engine, server.offline = engine, offline
        yield server


async def record(stt, directory, tracks=TALK, *, prepare=None, shared_mics=(), **options):
    """Play tracks into a new meeting, and return its note-taker, which has not finished."""
    listener = RoomListener(tone_stt(stt) if isinstance(stt, str) else stt, shared_mics=shared_mics)
    taker = NoteTaker(listener, directory=directory, **options)
    await taker.start()
    if prepare:
        prepare(listener, taker)
    await listener.play(
        {who if isinstance(who, Speaker) else Speaker(who, who): pcm for who, pcm in tracks.items()}
    )
    return taker


async def recorded(url, directory, tracks=TALK, **options):
    """Return the folder of a meeting whose pass has not begun."""
    taker = await record(url, directory, tracks, **options)
    await taker.aclose()
    return taker.folder


async def finish(url, folder, **options):
    with MeetingFolder.open(folder) as meeting:
        minutes = await Finisher(tone_stt(url), **options).finish(meeting)
        expire_audio(meeting)
        return minutes


async def expire_all(directory):
    await PendingPass(open_store(directory)).run()


def at(listener, at_s, action):
    """Act once the audio has reached a time of the meeting."""
    waiting = [action]
    listener.on("audio", lambda a: waiting and to_seconds(a.offset) >= at_s and waiting.pop()())


def turns(minutes):
    """Return who said what, with one person's successive lines joined."""
    return [
        (speaker, " ".join(line.text for line in lines))
        for speaker, lines in itertools.groupby(minutes.lines, lambda line: line.speaker)
    ]


def peek(folder):
    """A meeting that may be open elsewhere."""
    with mock.patch("livekit_vibeasr.notes.store.folder.FileLock"):
        return MeetingFolder.open(folder)


def journal_of(folder):
    return peek(folder).read_journal()


def audio_of(folder, cleaned=False):
    """Return each identity's audio from time 0."""
    recording = RecordedAudio(peek(folder), journal_of(folder))
    reader, audio = AudioReader(recording), {}
    for track in recording.tracks:
        pcm = reader.read_both(track, 0, recording.end_s)[cleaned]
        audio[track.identity] = audio.get(track.identity, 0) + pcm
    return audio


def words_in(pcm):
    return " ".join(word.text for word in read(to_waveform(np.asarray(pcm))))


def all_text(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return "".join(path.read_text(errors="ignore") for path in files).lower()


@contextlib.asynccontextmanager
async def receiving(handle):
    app, port = web.Application(), free_port()
    app.router.add_post("/{path:.*}", handle)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    yield f"http://127.0.0.1:{port}"
    await runner.cleanup()


def completion(**delta):
    """An OpenAI-compatible server's streamed reply."""
    finish_reason = "tool_calls" if "tool_calls" in delta else "stop"
    chunk = {"id": "1", "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
    text = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    return web.Response(text=text, content_type="text/event-stream")


def texts_of(person, topic="lk.chat"):
    """Return a list that fills with the texts that someone in a real room is sent."""
    texts, tasks = [], []

    async def read(reader):
        # The room may disconnect in mid-message. A later test would see that error in its log.
        with contextlib.suppress(rtc.data_stream.StreamError):
            texts.append(await reader.read_all())

    person.room.register_text_stream_handler(
        topic, lambda reader, _: tasks.append(asyncio.create_task(read(reader)))
    )
    return texts
