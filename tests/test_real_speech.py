"""Recorded people and the real CPU engine, in a real session and in a real room."""

import asyncio
import contextlib
import json

import jiwer
import numpy as np
import pytest
from livekit import api
from livekit.agents import Agent, AgentSession
from whisper_normalizer.english import EnglishTextNormalizer

from livekit_vibeasr import STT, turn_handling
from livekit_vibeasr.core.audio import to_samples
from livekit_vibeasr.media import read_audio
from tests.support.parakeet import parakeet
from tests.support.programs import python
from tests.support.rooms import ServerStage
from tests.support.serving import serve, until
from tests.support.sessions import Microphone, ScriptedLLM, said
from tests.support.tones import silence

normalise = EnglishTextNormalizer()


@pytest.fixture
def readers(data):
    """For each reader, their sentences of 3 to 6 s as `(words, pcm)`."""
    folder, found = data / "speech/read-english", {}
    for row in json.loads((folder / "reference.json").read_bytes()):
        if 3 <= row["end_time"] <= 6:
            pcm = np.concatenate(list(read_audio(folder / f"{row['session_id']}.flac")))
            found.setdefault(row["speaker"], []).append((row["words"], pcm))
    return [sentences for sentences in found.values() if len(sentences) >= 2]


def error_rate(reference, heard):
    return jiwer.wer(normalise(reference), normalise(heard))


async def test_a_spoken_sentence_reaches_the_llm_of_a_session(readers):
    words, pcm = readers[0][0]
    async with serve(await asyncio.to_thread(parakeet)) as server:
        stt = STT(url=server.url, endpoint_s=1.0)
        session = AgentSession(stt=stt, llm=ScriptedLLM(), turn_handling=turn_handling())
        session.input.audio = Microphone()
        await session.start(Agent(instructions=""), record=False)
        async with contextlib.aclosing(session):
            await session.input.audio.say(pcm)
            await until(lambda: said(session, "assistant"), 60)
    (heard,) = said(session, "user")
    assert error_rate(words, heard) <= 0.25


@pytest.mark.slow
async def test_a_worker_captions_people_who_come_late_mute_and_rejoin(
    livekit_server, readers, tmp_path
):
    ana_says, ben_says, eve_says = (sentences[:2] for sentences in readers[:3])
    stage, captions = ServerStage(livekit_server), []

    def receive(reader, sender):
        if reader.info.attributes["lk.transcription_final"] == "true":
            captions.append((sender, asyncio.create_task(reader.read_all())))

    def shown(identity):
        return " ".join(text.result() for who, text in captions if who == identity and text.done())

    async def mutes_mid_sentence(ana):
        await ana.say(ana_says[0][1])
        speaking = asyncio.create_task(ana.say(ana_says[1][1]))
        await asyncio.sleep(2.0)
        ana.mute()
        await speaking

    async def rejoins(ben):
        await ben.say(ben_says[0][1])
        await ben.leave()
        await (await join("Ben")).say(ben_says[1][1])

    async def comes_late():
        await asyncio.sleep(3)
        await (await join("Eve")).say(eve_says[0][1])

    async def join(name):
        person = await stage.join(name.lower(), name)
        await person.say(silence(1.5))  # The worker has to subscribe first.
        return person

    worker = ["-m", "livekit.agents", "start", "--dev", "examples/room_transcriber.py"]
    async with (
        contextlib.aclosing(stage),
        serve(await asyncio.to_thread(parakeet)) as server,
        python(
            tmp_path / "log", livekit_server.environment | {"VIBEASR_URL": server.url}, *worker
        ) as printed,
        livekit_server.api() as control,
    ):
        await printed("registered worker")
        viewer = await stage.join("viewer", source=None)
        viewer.room.register_text_stream_handler("lk.transcription", receive)
        dispatch = api.CreateAgentDispatchRequest(agent_name="transcriber", room=stage.name)
        await control.agent_dispatch.create_dispatch(dispatch)
        await until(lambda: viewer.room.remote_participants, 60)
        ana, ben = await asyncio.gather(join("Ana"), join("Ben"))
        await asyncio.gather(mutes_mid_sentence(ana), rejoins(ben), comes_late())

        whole = len(ana_says[0][0].split())
        await until(lambda: len(shown("ana").split()) > whole, 60)
        await until(
            lambda: error_rate(f"{ben_says[0][0]} {ben_says[1][0]}", shown("ben")) < 0.25, 60
        )
        await until(lambda: error_rate(eve_says[0][0], shown("eve")) < 0.25, 60)
        for name in ("Ana", "Ben", "Eve"):
            await printed(f"{name!r}: ")

    heard, (first, _), (second, pcm) = shown("ana").split(), *ana_says
    assert error_rate(first, " ".join(heard[:whole])) < 0.25
    assert len(heard) - whole < len(second.split()) * to_samples(3.0) / len(pcm) + 1
    assert {sender for sender, _ in captions} == {"ana", "ben", "eve"}
