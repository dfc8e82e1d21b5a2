"""One meeting of the shipped bot in a bucket. The store goes down, and later a worker's disk."""

import asyncio
import contextlib
import shutil
import time
from dataclasses import dataclass

from livekit_vibeasr.notes.minutes import Minutes
from livekit_vibeasr.notes.store.folder import JOURNAL
from livekit_vibeasr.notes.store.journal import Journal
from livekit_vibeasr.notes.store.parts import with_parts
from tests.notes.fleet import Fleet, eventually
from tests.support.s3_server import BUCKET, Relay, client_of


@dataclass(frozen=True)
class LostDiskRun:
    """Times are on the meeting's clock.

    Attributes:
        unaccounted: The sentences with a word that is neither in the minutes nor inside a gap.
        names: Every object that is left in the bucket.
    """

    minutes: Minutes
    outage_ended_s: float
    killed_s: float
    num_spoken: int
    unaccounted: list
    names: list[str]
    log: str


async def lose_store_then_disk(directory, model_url, s3_port, outage_s):
    client, root = client_of(s3_port), directory.name

    def names():
        return [each["path"] for each in client.list(root).collect()]

    def read(name):
        with contextlib.suppress(FileNotFoundError):
            return bytes(client.get(name).bytes())

    def journal():
        folder = next((e.rpartition("/")[0] for e in names() if e.endswith(JOURNAL)), root)
        data = read(f"{folder}/{JOURNAL}") or b""
        whole = with_parts(JOURNAL, data, lambda part: read(f"{folder}/{part}"))
        return Journal.parse(whole.splitlines(keepends=True))

    async def stored(num_sentences):
        """Wait until the store has that many more."""
        before = len((await asyncio.to_thread(journal)).finals)
        await eventually(
            lambda: asyncio.to_thread(lambda: len(journal().finals) >= before + num_sentences)
        )

    def is_done():
        leases = [read(name) for name in names() if name.endswith("/.lock")]
        return any(name.endswith("/minutes.json") for name in names()) and not any(leases)

    with Relay(s3_port) as relay:
        async with contextlib.aclosing(Fleet(directory, model_url)) as fleet:

            def start_worker(disk):
                return fleet.start_worker(
                    NOTETAKER_DIRECTORY=f"s3://{BUCKET}/{root}",
                    VIBEASR_SPOOL_DIR=str(directory / disk),
                    **relay.environment,
                )

            await fleet.start_livekit()
            first = await start_worker("first")
            meeting = fleet.meeting()
            await meeting.dispatch()
            meeting.talk()
            await stored(1)

            relay.is_down = True
            await asyncio.gather(asyncio.sleep(outage_s), start_worker("second"))
            relay.is_down, outage_ended_at = False, time.time()
            await stored(1)
            await stored(1)

            await asyncio.sleep(4)  # The next round is nearly due, so the kill costs the most.
            fleet.kill_worker(first)
            killed_at = time.time()
            shutil.rmtree(directory / "first", ignore_errors=True)
            await eventually(lambda: len(meeting.jobs()) == 2)
            await stored(2)
            await meeting.empty()
            await eventually(lambda: asyncio.to_thread(is_done))

            [name] = [name for name in names() if name.endswith("/minutes.json")]
            minutes = Minutes.model_validate_json(read(name))
            origin = minutes.started_at.timestamp()
            return LostDiskRun(
                minutes,
                outage_ended_at - origin,
                killed_at - origin,
                len(meeting.spoken),
                meeting.unaccounted([minutes]),
                names(),
                fleet.log(),
            )
