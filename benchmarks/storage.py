"""What a meeting in an object store loses to an outage, and then to a worker's lost disk.

    python -m benchmarks.storage [--outage 60]

It needs livekit-server and SeaweedFS's `weed`, which it runs on loopback. The workers are
agents/notetaker.py, with a VAD for tones. One person speaks in tones from start to end.
"""

import argparse
import asyncio
import os
import tempfile
from pathlib import Path

from tests.notes.lost_disk import lose_store_then_disk
from tests.notes.support import serving
from tests.support.s3_server import run_s3_server


async def measure(directory: Path, outage_s: float) -> None:
    (directory / "s3").mkdir()
    with run_s3_server(directory / "s3") as port:
        async with serving() as server:
            run = await lose_store_then_disk(directory, server.url, port, outage_s)
    print(f"The store was down for {outage_s:.0f} s, until {run.outage_ended_s:.1f} s")
    print(f"The worker and its disk were lost at {run.killed_s:.1f} s")
    for gap in run.minutes.gaps:
        print(f"Gap from {gap.start_s:.1f} to {gap.end_s:.1f} s: {gap.reason}")
    print(f"The minutes are {run.minutes.status}")
    print(f"{len(run.unaccounted)} of {run.num_spoken} sentences are in neither a line nor a gap")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outage", type=float, default=60, help="In seconds")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]  # The workers must use this server, and none of the user's.
    print(directory := Path(tempfile.mkdtemp(prefix="storage-")), flush=True)
    asyncio.run(measure(directory, parser.parse_args().outage))


if __name__ == "__main__":
    main()
