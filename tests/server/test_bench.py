"""`vibeasr bench`."""

import asyncio
import wave
from xml.etree import ElementTree

import numpy as np
import pytest

from livekit_vibeasr.bench import report, talker
from livekit_vibeasr.bench.ramp import Bench, Step, search
from livekit_vibeasr.bench.speech import MAX_CLIP, find_clips
from livekit_vibeasr.cli import main
from livekit_vibeasr.cli.demo import TRACKS
from livekit_vibeasr.media import read_audio
from tests.support.serving import free_port, serve
from tests.support.tones import ToneEngine, say, silence


def bench(server):
    return Bench(talker.stream_options(server.url), [say("one two three")], 0.1, stagger_s=0.0)


def write(path, pcm):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 24_000, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())
    return str(path)


@pytest.mark.parametrize("capacity", [0, 1, 5, 37, 100, 512, 9000])
async def test_the_search_ends_within_a_tenth_of_the_capacity(capacity):
    tried = []

    async def holds(count):
        tried.append(count)
        return count <= capacity

    await search(holds, 512)
    best = max((count for count in tried if count <= capacity), default=0)
    assert min(capacity, 512) / 1.1 <= best <= 512
    assert len(set(tried)) == len(tried) <= 14


@pytest.mark.parametrize("refused", [0, 3])
def test_the_plot_marks_a_quick_run_that_refused_streams(tmp_path, refused):
    step = Step(8, 0, refused, (), finals=20, p50_s=0.1, p95_s=0.2, interim_every_s=1, own_lag_s=0)

    report.plot([step], "tones", 1.0, tmp_path / "plot.svg")

    assert ("Not held" in (tmp_path / "plot.svg").read_text()) == bool(refused)


async def test_a_run_measures_delay_and_interims_and_counts_refusals():
    async with serve(ToneEngine(delay_s=0.05), max_streams=2) as server:
        held = await bench(server).run(talking=1, silent=1)
    async with serve(ToneEngine(), max_streams=2) as server:
        crowded = await bench(server).run(talking=3)
    assert (held.finals, held.refused, held.holds(60), held.holds(0.04)) == (1, 0, True, False)
    assert (crowded.finals, crowded.refused, crowded.holds(60)) == (2, 1, False)
    assert "held: 1 " in report.verdict([held, crowded], 60)


async def test_a_final_that_never_comes_is_a_failure(monkeypatch):
    monkeypatch.setattr(talker, "PATIENCE_S", 0.05)
    engine = ToneEngine()
    engine.running.clear()
    async with serve(engine) as server:
        step = await bench(server).run(talking=1)
    assert "a final took over" in step.failures[0]
    assert not step.holds(60)
    assert report.row(step).endswith(" - |")


async def test_the_command_plays_a_files_speech_and_gives_a_table_and_a_plot(tmp_path, capfd):
    clips = await find_clips(read_audio(TRACKS / "Clara.opus"))
    assert len(clips) > 1 and max(map(len, clips)) <= MAX_CLIP
    file = write(tmp_path / "a.wav", np.concatenate([max(clips, key=len)[:30_000], silence(2)]))
    engine, plot = ToneEngine(), tmp_path / "plot.svg"
    async with serve(engine) as server:
        options = ["--url", server.url, "--plot", str(plot), "--streams=1", "--seconds=0.1"]
        assert await asyncio.to_thread(main, ["bench", file, *options, "--max-delay=60"]) == 0
    _, _, row, _, verdict = capfd.readouterr().out.splitlines()
    talking, _, refused, failed, finals, *_, interim_s = map(float, row.strip("|").split("|"))
    assert (talking, refused, failed) == (1, 0, 0)
    assert finals >= 1 and interim_s >= 0.4
    assert "held: at least 1 " in verdict
    picture = ElementTree.parse(plot)
    assert "p95" in "".join(picture.getroot().itertext())
    assert not any(s.attrib.keys() - {"type"} for s in picture.iterfind(".//{*}script"))


@pytest.mark.parametrize(
    ("speech", "options", "cause"),
    [(False, [], "no speech"), (False, ["--plot=a.png"], ".svg"), (True, [], "cannot reach")],
)
def test_what_cannot_be_measured_is_one_line(tmp_path, monkeypatch, capfd, speech, options, cause):
    monkeypatch.chdir(tmp_path)
    file = str(TRACKS / "Clara.opus") if speech else write(tmp_path / "a.wav", silence(1))
    assert main(["bench", file, f"--url=ws://127.0.0.1:{free_port()}", *options]) != 0
    out, err = capfd.readouterr()
    assert (out, cause in err, list(tmp_path.glob("*.svg"))) == ("", True, [])
