"""A real LiveKit server with the shipped bot's workers, and the faults that can befall them."""

import asyncio
import contextlib
import json
import os
import signal
import time

import aiohttp
from livekit import api, rtc

from livekit_vibeasr.core.transcript import Spans
from livekit_vibeasr.notes.dispatch.rooms import API_ERRORS
from livekit_vibeasr.notes.minutes import load_minutes
from tests.notes.support import journal_of, serving, texts_of
from tests.support.livekit_server import run_livekit_server
from tests.support.programs import ROOT, python
from tests.support.rooms import ServerStage
from tests.support.serving import free_port, tone_stt
from tests.support.tones import WORDS, script

PATIENCE_S = 120


async def eventually(condition, timeout_s=PATIENCE_S, every_s=0.2):
    """Like `until`, for a condition that is costly or a coroutine."""
    async with asyncio.timeout(timeout_s):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(every_s)


def send(pid, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


@contextlib.asynccontextmanager
async def full_server():
    """A model server whose one stream is taken, so that it refuses every other."""
    async with serving(max_streams=1) as server, aiohttp.ClientSession() as http:

        async def is_full():
            async with http.get(f"{server.url.replace('ws', 'http', 1)}/health") as reply:
                return (await reply.json())["load"] >= 1

        async with tone_stt(server.url).stream():
            await eventually(is_full)
            yield server
            assert await is_full()


class Fleet:
    """Use with `contextlib.aclosing`. `workers` has each worker's process group."""

    def __init__(self, directory, model_url):
        self.directory = directory
        self.workers = []
        self._model_url = model_url
        self._port = free_port()
        self._livekit = contextlib.ExitStack()
        self._running = contextlib.AsyncExitStack()

    async def aclose(self):
        with self._livekit:
            await self._running.aclose()

    async def start_livekit(self):
        server = run_livekit_server(self.directory / f"livekit-{time.time()}.txt", self._port)
        self.livekit = await asyncio.to_thread(self._livekit.enter_context, server)

    def kill_livekit(self):
        self._livekit.close()

    async def start_worker(self, **variables):
        environment = self.livekit.environment | {
            "VIBEASR_URL": self._model_url,
            "NOTETAKER_LEAVE_AFTER_S": "2",
            "WORKER": "agents.notetaker",
            "WORKER_CWD": str(self.directory),
            "PYTHONFAULTHANDLER": "1",
            "PYTHONPATH": str(ROOT),
        }
        log = self.directory / f"worker-{time.time()}.log"
        program = python(log, environment | variables, "-m", "tests.notes.worker", "start")
        logged = await self._running.enter_async_context(program)
        await logged("registered worker")
        self.workers.append(logged.group)
        return logged.group

    def kill_worker(self, group):
        self.workers.remove(group)
        os.killpg(group, signal.SIGKILL)

    def meeting(self):
        meeting = Meeting(self)
        self._running.push_async_callback(meeting.aclose)
        return meeting

    async def burst(self, num_rooms):
        """Dispatch to rooms at once, and return them with the seconds until each has a take."""
        meetings = [self.meeting() for _ in range(num_rooms)]
        await asyncio.gather(*(meeting.join_audibly() for meeting in meetings))
        began, delays_s = time.time(), {}
        await asyncio.gather(*(meeting.dispatch() for meeting in meetings))

        def all_record():
            for take in self.directory.glob("*/*/audio/00000.flac"):
                header = json.loads((take.parents[1] / "meeting.json").read_text())
                delays_s.setdefault(header["room_name"], time.time() - began)
            return all(meeting.name in delays_s for meeting in meetings)

        await eventually(all_record)
        return {meeting: delays_s[meeting.name] for meeting in meetings}

    def is_idle(self):
        log = self.log()
        return log.count('"received job request"') <= log.count('"process exiting"')

    def log(self):
        return "".join(path.read_text() for path in sorted(self.directory.glob("worker-*.log")))


class Meeting:
    """A room. `spoken` has each sentence of `talk`, with the wall-clock times of its ends."""

    def __init__(self, fleet):
        self.stage = ServerStage(fleet.livekit)
        self.name = self.stage.name
        self.spoken = []
        self._fleet = fleet
        self._talking = None

    async def aclose(self):
        if self._talking:
            self._talking.cancel()
        await self.stage.aclose()

    async def dispatch(self, metadata=""):
        request = api.CreateAgentDispatchRequest(
            agent_name="notetaker", room=self.name, metadata=metadata
        )
        async with self._fleet.livekit.api() as client:
            return await client.agent_dispatch.create_dispatch(request)

    async def join(self, identity="ana"):
        person = await self.stage.join(identity, identity.title())
        person.chat = texts_of(person)
        person.captions = texts_of(person, "lk.transcription")
        return person

    async def join_audibly(self):
        """On a busy machine the SDK now and then publishes a track that never reaches LiveKit."""

        async def has_track():
            return any(each.identity == "ana" and each.tracks for each in await self._listed())

        while True:
            ana = await self.join()
            with contextlib.suppress(TimeoutError):
                await eventually(has_track, 10)
                return ana
            await ana.leave()

    async def _listed(self):
        async with self._fleet.livekit.api() as client:
            reply = await client.room.list_participants(api.ListParticipantsRequest(room=self.name))
        return reply.participants

    async def bots(self):
        return [
            e.identity for e in await self._listed() if e.kind == api.ParticipantInfo.Kind.AGENT
        ]

    async def remove_bot(self):
        [bot] = await self.bots()
        async with self._fleet.livekit.api() as client:
            who = api.RoomParticipantIdentity(room=self.name, identity=bot)
            await client.room.remove_participant(who)

    def jobs(self):
        """Return the process id of each job that has recorded this room, in order."""
        lines = (e for e in self._fleet.log().splitlines() if '"Recording in' in e)
        records = sorted(map(json.loads, lines), key=lambda each: each["timestamp"])
        return [each["pid"] for each in records if each["room"] == self.name]

    def folders(self):
        headers = sorted(
            self._fleet.directory.glob("*/*/meeting.json"), key=lambda e: e.parent.name
        )
        return [e.parent for e in headers if json.loads(e.read_text())["room_name"] == self.name]

    def num_finals(self):
        return sum(len(journal_of(folder).finals) for folder in self.folders())

    async def is_heard(self, num_sentences=1):
        """Wait until a bot has journalled that many more."""
        before = self.num_finals()
        await eventually(lambda: self.num_finals() >= before + num_sentences, every_s=1.0)

    def talk(self):
        """Have Ana say one sentence after another, and come back whenever she is dropped."""
        self._talking = asyncio.create_task(self._talk())

    async def empty(self):
        if self._talking:
            self._talking.cancel()
            await asyncio.sleep(1.5)
        await self.stage.aclose()

    async def end(self):
        """Return the minutes of each folder, once all are final."""
        await self.empty()

        def finished():
            folders = self.folders()
            if all((folder / "minutes.json").exists() for folder in folders):
                found = [load_minutes(folder) for folder in folders]
                return all(each.status == "final" for each in found) and found

        return await eventually(finished, 2 * PATIENCE_S)

    def unaccounted(self, all_minutes, slack_s=4.0):
        """Return the sentences with a word that is neither in the minutes nor inside a gap.

        A word counts if its line is within `slack_s` of when it was said, since WebRTC can hold
        audio back for 3 s. It recurs every 13.5 s, so only a line of over 8 s could stand in for
        it. The slack does not widen a gap. The bot's first 5 s, as it subscribes, are left out.
        """
        gaps, lines = [], []
        for minutes in all_minutes:
            origin = minutes.started_at.timestamp()
            gaps += [(origin + e.start_s, origin + e.end_s) for e in minutes.gaps]
            lines += [(origin + e.start_s, origin + e.end_s, e.text.lower()) for e in minutes.lines]
        gaps = Spans((start - 0.5, end + 0.5) for start, end in gaps)
        began = min(each.started_at.timestamp() for each in all_minutes) + 5

        def is_accounted_for(text, start, end):
            near = (e for low, high, e in lines if start - slack_s < high and low < end + slack_s)
            heard, step = " ".join(near).split(), (end - start) / len(text.split())
            return all(
                word in heard or gaps.within(start + n * step, start + (n + 1) * step)
                for n, word in enumerate(text.split())
            )

        return [each for each in self.spoken if each[1] > began and not is_accounted_for(*each)]

    async def _talk(self):
        self.ana = await self.join_audibly()
        while True:
            if not self.ana.room.isconnected():
                with contextlib.suppress(rtc.ConnectError, *API_ERRORS):
                    self.ana = await self.join()
            first = 3 * len(self.spoken) % len(WORDS)
            text, start = " ".join(WORDS[first : first + 3]), time.time()
            await self.ana.say(script(text))
            self.spoken.append((text, start, time.time()))
            await self.ana.say(script(1.0))
