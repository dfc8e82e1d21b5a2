"""`vibeasr bench`: a server's delay and capacity."""

import asyncio
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from ..private import server_for
from . import terminal
from .demo import TRACKS
from .options import Model, Url
from .tracks import open_tracks


def bench(
    files: Annotated[
        list[str] | None,
        Argument(metavar="[FILE]...", help="Speech to play. By default, the demo's."),
    ] = None,
    url: Url = None,
    model: Model = None,
    streams: Annotated[
        list[int] | None,
        Option(min=1, help="Run this many talkers; repeat it for more runs. By default, search."),
    ] = None,
    silent: Annotated[int, Option(min=0, help="Streams that only stay connected.")] = 0,
    seconds: Annotated[float, Option(min=0.1, help="The length of each run.")] = 15.0,
    max_delay: Annotated[
        float, Option(min=0.001, help="The p95, in seconds, up to which streams count as held.")
    ] = 1.0,
    keep_context: Annotated[
        bool, Option("--keep-context", help="Keep each stream's context between utterances.")
    ] = False,
    plot: Annotated[Path, Option(dir_okay=False, help="An SVG file.")] = Path("bench.svg"),
) -> None:
    """Play more and more real-time streams, and report the delay and the most that are held."""
    server = server_for(url, model, offline=False)
    if plot.suffix.lower() != ".svg" or not plot.parent.is_dir():
        raise BadParameter("name an .svg file in a folder that exists", param_hint="--plot")
    tracks = open_tracks(files or map(str, sorted(TRACKS.glob("*.opus"))))
    from ..bench.ramp import Bench
    from ..bench.runner import BenchRunner
    from ..bench.speech import find_clips
    from ..bench.talker import stream_options

    clips = [clip for track in tracks for clip in asyncio.run(find_clips(track))]
    if gap := next((gap for track in tracks for gap in track.gaps()), None):
        raise ValueError(gap.reason)
    if not clips:
        raise ValueError("there is no speech in these files: give recordings of people talking")
    with server:
        runs = Bench(stream_options(url, keep_context=keep_context), clips, seconds)
        runner = BenchRunner(runs, silent, max_delay, terminal.say)
        try:
            asyncio.run(runner.run(streams))
        finally:
            runner.conclude(plot)
