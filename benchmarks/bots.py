"""Whether workers keep a bot in every room, against a real livekit-server.

    python -m benchmarks.bots burst [--rooms 20] [--times 5] [--full]
    python -m benchmarks.bots kills [--times 3]
    python -m benchmarks.bots faults [--meetings 50] [--at-once 10] [--seed 0]

The workers are agents/notetaker.py, with a VAD for tones, and people's tokens have the default
grants. People speak in tones, which a scripted engine reads.
The folders and logs are kept in a temporary directory, whose name is printed first.
"""

import argparse
import asyncio
import contextlib
import logging
import os
import random
import signal
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path

from livekit_vibeasr.core.transcript import Spans
from livekit_vibeasr.notes.minutes import Minutes
from tests.notes.fleet import Fleet, Meeting, eventually, full_server, send
from tests.notes.support import serving

FAULTS_S = 60
"""Faults begin at random times within this, and may overlap."""


@contextlib.asynccontextmanager
async def running(directory: Path, num_workers: int, full: bool = False) -> AsyncIterator[Fleet]:
    directory.mkdir(exist_ok=True)
    async with (
        full_server() if full else serving() as server,
        contextlib.aclosing(Fleet(directory, server.url)) as fleet,
    ):
        await fleet.start_livekit()
        await asyncio.gather(*(fleet.start_worker() for _ in range(num_workers)))
        yield fleet


async def begin(fleet: Fleet) -> Meeting:
    meeting = fleet.meeting()
    await meeting.dispatch()
    meeting.talk()
    await meeting.is_heard(3)
    return meeting


def describe(meeting: Meeting, all_minutes: list[Minutes]) -> str:
    gaps_s = sum(
        Spans((gap.start_s, gap.end_s) for gap in each.gaps).covered_s(0, each.duration_s)
        for each in all_minutes
    )
    return (
        f"{len(meeting.spoken)} sentences, {len(meeting.unaccounted(all_minutes))} unaccounted, "
        f"{len(all_minutes)} set(s) of minutes, {gaps_s:.0f} s of gaps in "
        f"{sum(each.duration_s for each in all_minutes):.0f} s"
    )


async def burst(directory: Path, options: argparse.Namespace) -> None:
    async with running(directory, 1, options.full) as fleet:
        for _ in range(options.times):
            delays_s = await fleet.burst(options.rooms)
            bots = Counter([len(await meeting.bots()) for meeting in delays_s])
            print(
                f"The first bot records after {min(delays_s.values()):.1f} s, and the last after "
                f"{max(delays_s.values()):.1f} s. Rooms by their number of bots: {dict(bots)}",
                flush=True,
            )
            await asyncio.gather(*(meeting.aclose() for meeting in delays_s))
            await eventually(fleet.is_idle, 600)


async def kills(directory: Path, options: argparse.Namespace) -> None:
    async with running(directory, 2) as fleet:
        meeting = await begin(fleet)
        for victim in ("job", "worker") * options.times:
            [bot], jobs, killed_at = await meeting.bots(), meeting.jobs(), time.monotonic()
            if victim == "job":
                send(jobs[-1], signal.SIGKILL)
            else:
                fleet.kill_worker(os.getpgid(jobs[-1]))
            while bot in await meeting.bots():
                await asyncio.sleep(0.2)
            noticed_at = time.monotonic()
            await eventually(lambda jobs=jobs: meeting.jobs() != jobs)
            back_s = time.monotonic() - noticed_at
            if victim == "worker":
                await fleet.start_worker()
            await meeting.is_heard(2)
            print(
                f"{victim}: LiveKit noticed after {noticed_at - killed_at:.1f} s, and a bot was "
                f"recording {back_s:.1f} s later. Bots in the room: {len(await meeting.bots())}",
                flush=True,
            )
        print(describe(meeting, await meeting.end()))


async def stop_for(pid: int, duration_s: float) -> None:
    send(pid, signal.SIGSTOP)
    await asyncio.sleep(duration_s)
    send(pid, signal.SIGCONT)


async def harm_room(meeting: Meeting, fault: str, at_s: float, duration_s: float) -> None:
    await asyncio.sleep(at_s)
    if fault == "kill job":
        send(meeting.jobs()[-1], signal.SIGKILL)
    elif fault == "stop job":
        await stop_for(meeting.jobs()[-1], duration_s)
    else:
        (marker := Path(f"{meeting.folders()[-1]}.full")).touch()
        await asyncio.sleep(duration_s)
        marker.unlink(missing_ok=True)


async def harm_fleet(fleet: Fleet, fault: str, at_s: float, duration_s: float) -> None:
    await asyncio.sleep(at_s)
    if fault == "kill worker":
        fleet.kill_worker(fleet.workers[0])
        await fleet.start_worker()
    elif fault == "stop worker":
        await stop_for(-fleet.workers[0], duration_s)
    elif fault == "stop LiveKit":
        await stop_for(fleet.livekit.pid, duration_s)
    else:
        fleet.kill_livekit()
        await asyncio.sleep(duration_s)
        await fleet.start_livekit()


def plan(seed: str, *choices: tuple[str, ...]) -> list[tuple[str, float, float]]:
    """Return one fault from each choice, with its start and its duration."""
    rng = random.Random(seed)
    return [(rng.choice(e), rng.randrange(FAULTS_S), rng.randrange(2, 41)) for e in choices]


async def faults(directory: Path, options: argparse.Namespace) -> None:
    """Each meeting has two faults of its own, and shares two with those held at the same time."""
    end, num_failed = options.seed + options.meetings, 0
    of_fleet = ("kill worker", "stop worker"), ("kill LiveKit", "stop LiveKit")
    of_room = ("kill job", "stop job", "full disk")
    for first in range(options.seed, end, options.at_once):
        async with running(directory / str(first), 2) as fleet:
            seeds = range(first, min(first + options.at_once, end))
            meetings = await asyncio.gather(*(begin(fleet) for _ in seeds))
            shared = plan(f"fleet {first}", *of_fleet)
            own = [plan(f"room {seed}", of_room, of_room) for seed in seeds]
            print(f"Shared faults: {shared}", flush=True)
            await asyncio.gather(
                *(harm_fleet(fleet, *fault) for fault in shared),
                *(harm_room(m, *f) for m, each in zip(meetings, own, strict=True) for f in each),
            )
            outcomes = await asyncio.gather(*map(recover, meetings), return_exceptions=True)
            for seed, meeting, its_own, outcome in zip(seeds, meetings, own, outcomes, strict=True):
                if isinstance(outcome, BaseException):
                    report, lost = f"no bot or no minutes: {outcome!r}", meeting.spoken
                else:
                    report, lost = describe(meeting, outcome), meeting.unaccounted(outcome)
                num_failed += bool(lost)
                print(f"  {seed} {meeting.name} {its_own}: {report}", *lost[:3], flush=True)
    print(f"{num_failed} of {options.meetings} meetings have a sentence that is unaccounted for")


async def recover(meeting: Meeting) -> list[Minutes]:
    await meeting.is_heard(5)
    return await meeting.end()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cases = {each.__name__: each for each in (burst, kills, faults)}
    parser.add_argument("case", choices=cases)
    parser.add_argument("--rooms", type=int, default=20)
    parser.add_argument("--times", type=int, default=5)
    parser.add_argument("--full", action="store_true", help="The model server is full")
    parser.add_argument("--meetings", type=int, default=50)
    parser.add_argument("--at-once", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.getLogger("livekit").setLevel(logging.CRITICAL)  # People log each try to reconnect.
    print(directory := Path(tempfile.mkdtemp(prefix="bots-")), flush=True)
    asyncio.run(cases[options.case](directory, options))


if __name__ == "__main__":
    main()
