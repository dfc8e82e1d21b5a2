"""The bot and the one-to-one example, as real workers in a real room."""

import asyncio
import contextlib
import json
import os
import signal
import time

import pytest
from aiohttp import web
from filelock import FileLock
from livekit import api

from livekit_vibeasr.notes.minutes import load_minutes
from livekit_vibeasr.notes.recording import outages
from livekit_vibeasr.notes.store.reconcile import CUT_OFF
from tests.notes.support import (
    audio_of,
    completion,
    journal_of,
    peek,
    receiving,
    texts_of,
    turns,
    words_in,
)
from tests.notes.test_outages import keep_talking, unaccounted
from tests.support.programs import ROOT, python
from tests.support.rooms import ServerStage
from tests.support.serving import until
from tests.support.tones import WORDS, say, script

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

PATIENCE_S = 120


class Worker:
    def __init__(self, livekit_server, model_url, directory):
        self.stage = ServerStage(livekit_server)
        self.log = directory / "worker.log"
        self._directory = directory
        self._environment = livekit_server.environment | {
            "VIBEASR_URL": model_url,
            "NOTETAKER_LEAVE_AFTER_S": "0.5",
            "WORKER_CWD": str(directory),
            "PYTHONPATH": str(ROOT),
        }
        self._running = contextlib.AsyncExitStack()

    async def start(self, module="agents.notetaker", name="notetaker", metadata="", **variables):
        """Return Ana, in a room that the worker has been asked into and is recording."""
        environment = self._environment | variables | {"WORKER": module}
        program = python(self.log, environment, "-m", "tests.notes.worker", "start")
        self.logged = await self._running.enter_async_context(program)
        await self.logged("registered worker")
        ana = await self.stage.join("ana", "Ana")
        ana.chat, ana.captions = texts_of(ana), texts_of(ana, "lk.transcription")
        request = api.CreateAgentDispatchRequest(
            agent_name=name, room=self.stage.name, metadata=metadata
        )
        async with self.stage.server.api() as client:
            await client.agent_dispatch.create_dispatch(request)
        await until(lambda: ana.chat and self.is_heard("ana"), PATIENCE_S)
        return ana

    async def kill(self):
        await self._running.aclose()
        for lock in self._directory.glob("meetings/*/.lock"):
            with FileLock(lock, timeout=30):  # The job's process dies a moment after the worker.
                pass

    def folder(self):
        [header] = self._directory.glob("meetings/*/meeting.json")
        return header.parent

    def is_heard(self, identity):
        return identity in [take.identity for take in journal_of(self.folder()).takes]


@pytest.fixture
async def worker(livekit_server, server, tmp_path):
    worker = Worker(livekit_server, server.url, tmp_path)
    async with contextlib.aclosing(worker.stage):
        yield worker
        await worker.kill()
    print(worker.log.read_text())


async def speak(person, text, captions):
    await person.say(script(0.3, text, 0.3))
    await until(lambda: text in captions)


async def test_the_bot_captions_obeys_the_chat_leaves_and_delivers(worker, server, hook):
    request = {"agenda": "The launch", "keyterms": ["Kubernetes"], "ticket": 7}
    ana = await worker.start(metadata=json.dumps(request), VIBEASR_WEBHOOK_URL=hook.url)
    uninvited = ServerStage(worker.stage.server)
    await uninvited.join("di", source=None)
    await speak(ana, "good morning", ana.captions)
    await uninvited.aclose()
    ben = await worker.stage.join("ben", "Ben", source=None)
    ben_chat = texts_of(ben)
    await ben.publish()
    cy = await worker.stage.join("cy", "Cy", attributes={"vibeasr.opt_out": "true"})
    await until(lambda: ben_chat and worker.is_heard("ben"))
    await speak(ben, "hello there", ana.captions)
    await cy.say(script(0.3, "no thanks", 1.0))
    await ana.room.local_participant.send_text("/pause", topic="lk.chat")
    await until(lambda: len(ana.chat) == 2)
    await speak(ana, "stop please", ana.captions)
    await ana.room.local_participant.send_text("/resume", topic="lk.chat")
    await until(lambda: len(ana.chat) == 3)
    await speak(ana, "bye", ana.captions)
    bot = await worker.stage.join("other-bot", kind="agent", source=None)
    server.offline.gate.clear()
    await asyncio.gather(ana.leave(), ben.leave(), cy.leave())

    await until(lambda: server.offline.calls and not bot.room.remote_participants, PATIENCE_S)
    assert load_minutes(worker.folder()).status == "live"
    server.offline.gate.set()
    await until(lambda: hook.posts, PATIENCE_S)

    minutes = load_minutes(worker.folder())
    assert "no thanks" not in ana.captions
    assert "recorded" in ana.chat[0] == ben_chat[0]
    assert turns(minutes) == [("Ana", "GOOD MORNING"), ("Ben", "HELLO THERE"), ("Ana", "BYE")]
    assert json.loads(hook.posts[0][1])["metadata"] == request
    assert server.offline.calls[0][1] == "Ana, Ben, Cy, Kubernetes\nThe launch"
    assert "morning" not in worker.log.read_text().lower()
    assert worker.log.read_text().count("received job request") == 1
    assert "ERROR" not in worker.log.read_text()


async def test_a_kill_in_mid_meeting_loses_at_most_two_seconds(worker, server, command):
    ana = await worker.start()
    await speak(ana, "good morning", ana.captions)
    await ana.say(script(1.0, " ".join(WORDS)))
    await worker.kill()
    sure = " ".join(["good", "morning", *WORDS[:-8]])  # Eight words take 1.9 s.

    outcome = await command("minutes", worker.folder(), "--url", server.url)

    assert outcome.status == 0
    assert words_in(audio_of(worker.folder())["ana"]).startswith(sure)
    [(_, text)] = turns(load_minutes(worker.folder()))
    assert load_minutes(worker.folder()).gaps[-1].reason == CUT_OFF
    print("Words lost:", len(WORDS) + 2 - len(text.split()))
    assert text.startswith(sure.upper())


async def test_a_worker_that_is_stopped_for_a_while_leaves_a_gap(worker, hook):
    ana, spoken = await worker.start(VIBEASR_WEBHOOK_URL=hook.url), []
    started_at = peek(worker.folder()).header.started_at.timestamp()
    talking = asyncio.create_task(keep_talking(ana, lambda: time.time() - started_at, spoken))
    await until(lambda: len(spoken) >= 2)
    os.killpg(worker.logged.group, signal.SIGSTOP)
    await asyncio.sleep(20)
    os.killpg(worker.logged.group, signal.SIGCONT)
    await asyncio.sleep(20)
    talking.cancel()
    await asyncio.sleep(1)
    await ana.leave()
    await until(lambda: hook.posts, PATIENCE_S)

    minutes = load_minutes(worker.folder())
    print(spoken, [(line.text, line.start_s) for line in minutes.lines], minutes.gaps, sep="\n")
    assert outages.STOPPED in [gap.reason for gap in minutes.gaps]
    assert unaccounted(spoken, minutes) == []


@pytest.mark.parametrize("cut", ["kill", "timeout"])
async def test_a_pass_that_is_cut_off_is_finished_later(worker, server, command, tmp_path, cut):
    server.offline.gate.clear()
    ana = await worker.start(SESSION_END_TIMEOUT_S="2" if cut == "timeout" else "")
    await speak(ana, "good morning", ana.captions)
    await ana.leave()
    if cut == "kill":
        await until(lambda: server.offline.calls, PATIENCE_S)
        await worker.kill()
    else:
        await worker.logged("on_session_end timed out")
    assert load_minutes(worker.folder()).status == "live"
    server.offline.gate.set()

    if cut == "kill":  # Otherwise the worker finishes it by itself.
        outcome = await command("minutes", "--pending", tmp_path / "meetings", "--url", server.url)
        assert outcome.status == 0

    await until(lambda: load_minutes(worker.folder()).status == "final", PATIENCE_S)
    assert turns(load_minutes(worker.folder())) == [("Ana", "GOOD MORNING")]


async def test_a_one_to_one_agent_with_a_tool_gains_minutes(worker, livekit_server):
    async def openai(request):
        if request.path.endswith("/speech"):
            return web.Response(body=say("nine five").tobytes(), content_type="audio/pcm")
        last = (await request.json())["messages"][-1]
        if last["role"] == "tool":
            return completion(content=f"We are open {last['content']}.")
        function = {"name": "opening_hours", "arguments": '{"day": "Monday"}'}
        return completion(tool_calls=[{"index": 0, "id": "1", "function": function}])

    async with receiving(openai) as url:
        variables = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "unused"}
        ana = await worker.start("examples.agent_with_minutes", "reception", **variables)
        [agent] = ana.room.remote_participants.values()
        for publication in (await until(lambda: agent.track_publications)).values():
            publication.set_subscribed(True)
        await speak(ana, "what time is it", ana.captions)
        await until(lambda: len(journal_of(worker.folder()).finals) == 2, 60)
        async with livekit_server.api() as client:
            await client.room.delete_room(api.DeleteRoomRequest(room=worker.stage.name))
        await until((worker.folder() / "final.json").exists, PATIENCE_S)
        await until(lambda: load_minutes(worker.folder()).status == "final", PATIENCE_S)

    minutes = load_minutes(worker.folder())
    assert turns(minutes) == [("Ana", "WHAT TIME IS IT"), ("Agent", "We are open 9 to 5.")]
    assert words_in(audio_of(worker.folder())["(agent)"]) == "nine five"
