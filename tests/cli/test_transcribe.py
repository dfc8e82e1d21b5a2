import asyncio
import io
import json
import re
import signal
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

from livekit_vibeasr.cli import demo
from livekit_vibeasr.cli.captions import Captions
from livekit_vibeasr.cli.tracks import open_tracks
from livekit_vibeasr.core.audio import to_seconds
from livekit_vibeasr.core.transcript import Speaker, Utterance
from livekit_vibeasr.media import read_audio
from tests.support.files import damage, write_audio, write_tracks
from tests.support.serving import free_port, serve
from tests.support.tones import LoudnessVAD, ToneEngine, script

TRANSCRIPT = "[00:00] ana: good morning\n[00:01] ben: hello there\n[00:02] ana: bye\n"


@pytest.fixture(autouse=True)
def engine(self_hosted, monkeypatch, tmp_path, caplog):
    """A tone server at VIBEASR_URL, and two tracks in the working folder."""
    caplog.set_level("CRITICAL", "livekit_vibeasr.server")
    monkeypatch.chdir(tmp_path)
    write_audio(Path("ana.wav"), script(0.1, "good morning", 1.5, "bye"))
    write_audio(Path("ben.flac"), script(1.4, "hello there", 0.2), "flac")
    monkeypatch.setattr("livekit_vibeasr.stt.plugin.DefaultVAD", LoudnessVAD)
    engine, url, finished = ToneEngine(keyterms=False), Future(), Future()

    async def run():
        async with serve(engine) as server:
            url.set_result(server.url)
            await asyncio.wrap_future(finished)

    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, run())
        monkeypatch.setenv("VIBEASR_URL", url.result(timeout=20))
        yield engine
        finished.set_result(None)


def after_first_final(monkeypatch, action):
    show = Captions.show

    def show_then_act(self, utterance):
        show(self, utterance)
        if utterance.is_final:
            monkeypatch.setattr(Captions, "show", show)
            action()

    monkeypatch.setattr(Captions, "show", show_then_act)


def test_each_file_is_a_speaker_and_only_results_are_printed(vibeasr, engine):
    assert vibeasr("transcribe", "ben.flac", "ana.wav") == (0, TRANSCRIPT, "")
    assert [stream.options.interims for stream in engine.streams] == [False, False]


def test_every_format_has_the_speaker_the_words_and_the_time(vibeasr):
    def printed(form):
        return vibeasr("transcribe", "Bén=ben.flac", "--format", form).out

    line = json.loads(printed("jsonl"))
    assert (line["speaker"], line["text"]) == ("Bén", "hello there")
    assert line["words"][1]["start_s"] == pytest.approx(1.64, abs=0.03)
    (row,) = json.loads(printed("seglst"))
    assert (row["session_id"], row["speaker"], row["words"]) == ("ben", "Bén", "hello there")
    assert re.fullmatch(r"1\n00:00:01,\d+ --> .*\nBén: hello there\n\n", printed("srt"))
    assert re.fullmatch(r"WEBVTT\n\n00:00:01\.\d+ --> .*\n<v Bén>hello there\n\n", printed("vtt"))


def test_names_come_from_the_argument_or_the_stem_and_never_merge():
    files = ["a/mic.wav", "b/mic.wav", "mic-2.wav", "take=1.wav"]
    for file in files:
        write_audio(Path(file), script("yes"))

    tracks = open_tracks([*files, "Ana B=take=1.wav", "\x1b\n=ana.wav"])

    names = ["mic", "mic-3", "mic-2", "take=1", "Ana B", "Speaker"]
    assert [track.speaker.id for track in tracks] == names


def test_the_demo_prints_each_line_before_the_next_is_said(vibeasr, engine, monkeypatch, capfd):
    Path("ana.wav").rename("ana.opus")
    Path("ben.flac").rename("ben.opus")
    monkeypatch.setattr(demo, "TRACKS", Path())
    early = []
    after_first_final(monkeypatch, lambda: early.extend(capfd.readouterr()))

    status, rest, _ = vibeasr("demo")

    first, notice = early
    assert (status, first, first + rest) == (0, "[00:00] ana: good morning\n", TRANSCRIPT)
    assert "synthetic" in notice
    assert all(stream.options.interims for stream in engine.streams[:2])
    [page] = Path().glob("meetings/*/minutes.html")
    assert "hello there" in page.read_text()


def test_the_demos_meeting_has_three_people_and_crosstalk():
    tracks = np.stack([np.concatenate([*read_audio(path)]) for path in demo.TRACKS.glob("*.opus")])
    tenths = tracks[:, : tracks.shape[1] // 2400 * 2400].reshape(3, -1, 2400)

    assert 35 < to_seconds(tracks.shape[1]) < 55
    assert np.sum((tenths.std(axis=2) > 200).sum(axis=0) > 1) >= 10


def test_captions_show_names_and_speech_as_text_and_withdraw_interims(monkeypatch):
    screen = io.StringIO()
    monkeypatch.setenv("TERM", "xterm")
    console = Console(file=screen, force_terminal=True, width=100)
    monkeypatch.setattr("livekit_vibeasr.cli.terminal.stderr", console)
    speaker = Speaker("a", "[/red]Ana\x1b]0;title\x07")

    def last_frame(*revisions):
        with Captions(None, None) as captions:
            for text, kind in revisions:
                captions.show(Utterance("1", speaker, text, 0, 1, kind))
            screen.truncate(0)
        return screen.getvalue()

    frame = last_frame(("[blink]:smile:\x1b[2J", "interim"))
    assert "[/red]Ana" in frame
    assert "[blink]:smile:" in frame
    assert not re.search("\x1b]|\x07|\x1b\\[2J", frame)
    assert last_frame(("yes", "interim"), ("yes please", "final")).count("yes") == 1
    assert "Ana" not in last_frame(("yes", "interim"), ("", "interim"))


def test_options_reach_the_server_and_ignored_keyterms_are_reported(vibeasr, engine):
    engine.info = engine.info.model_copy(update={"name": "plain", "labels": True})

    status, _, err = vibeasr(
        "transcribe", "1=ana.wav", "--keyterms", "Ko Lee, ,b，c", "--language", "de", "--shared-mic"
    )

    (stream,) = engine.streams
    assert (stream.keyterms, stream.options.language) == (("Ko Lee", "b", "c"), "de")
    assert stream.options.shared_mic
    assert status == 0
    assert "plain takes no keyterms" in err


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["gone.wav"], "gone.wav: No such file"),
        (["--language", "zh"], "does not know the language 'zh'"),
        (["--shared-mic"], "cannot tell voices apart"),
        (["--format", "doc"], "'doc' is not one of"),
        (["--url", "gpu"], "URL must look like"),
        (["--url", "ws://127.0.0.1:1", "--model", "a/b"], "not both"),
        (["--title", "Standup"], "add --minutes"),
        (["--minutes", "out", "--date", "01/02/2026"], "must look like 2026-03-14"),
        (["ana.wav@-1"], "is not a start"),
        (["ana.wav@1773480600"], "since the earliest file began"),
        (["--voices", "."], "add --shared-mic"),
        (["--num-speakers", "2"], "add --shared-mic"),
        (["--num-speakers", "0", "--shared-mic"], "whole number from 1 to 32"),
        (["--voices", "nowhere", "--shared-mic", "--model", "."], "not a folder of voices"),
    ],
)
def test_a_mistake_is_one_line(vibeasr, args, cause):
    outcome = vibeasr("transcribe", "ana.wav", "ben.flac", *args)

    assert cause in outcome.error
    assert (outcome.out, outcome.err) == ("", outcome.error + "\n")


def test_an_absent_server_is_one_line(vibeasr):
    outcome = vibeasr("transcribe", "ana.wav", "--url", f"ws://127.0.0.1:{free_port()}")

    assert outcome.error.startswith("vibeasr: cannot reach the model server")
    assert (outcome.out, outcome.err) == ("", outcome.error + "\n")


def test_a_gap_fails_the_run_and_the_rest_is_printed(vibeasr, engine, monkeypatch):
    decode = engine.decode

    async def fail_on_hello(audio, priority):
        decoded = await decode(audio, priority)
        if any("hello" in segment.text for segment in decoded.segments):
            raise MemoryError
        return decoded

    monkeypatch.setattr(engine, "decode", fail_on_hello)

    outcome = vibeasr("transcribe", "ana.wav", "ben.flac")

    assert outcome.out == "[00:00] ana: good morning\n[00:02] ana: bye\n"
    assert "ben has no text at 00:01" in outcome.error
    assert outcome.err.count("Trying again") == 1


def test_a_damaged_file_fails_the_run_and_costs_only_its_own_end(vibeasr):
    path = write_audio(Path("ben.flac"), script(1.4, "hello there", 0.5, "yes no yes no"), "flac")
    data = path.read_bytes()
    path.write_bytes(data[:-1000])

    outcome = vibeasr("transcribe", "ana.wav", "ben.flac")

    assert outcome.out.startswith(TRANSCRIPT)
    assert "ben.flac is damaged for" in outcome.error


def test_damage_is_a_gap_in_the_minutes_too_and_the_rest_is_heard(vibeasr):
    pcm = script(0.3, "hello", 1.0, "one two " * 3, 1.0, "thanks bye", 0.3)
    damage(write_audio(Path("talk.m4a"), pcm, "aac"), at_s=2.1)

    outcome = vibeasr("transcribe", "talk.m4a", "--minutes", "out")

    assert outcome.out.endswith("talk: thanks bye\n")
    assert "talk has no text at 00:02, as talk.m4a is damaged for 0." in outcome.error
    Path("out/final.json").unlink()
    assert vibeasr("minutes", "out").status == 0
    minutes = json.loads(Path("out/minutes.json").read_text())
    [gap] = minutes["gaps"]
    assert (minutes["status"], minutes["lines"][-1]["text"]) == ("final", "thanks bye")
    assert 2.0 < gap["start_s"] < gap["end_s"] < 2.6 and "damaged" in gap["reason"]


def test_a_call_in_one_stereo_file_has_two_speakers(vibeasr):
    channels = [script(0.1, "good morning", 1.5, "bye"), script(1.2, "hello there")]
    write_tracks(Path("call.wav"), [channels])

    def names(*args):
        return re.findall(r"] (.*):", vibeasr("transcribe", *args).out)

    assert vibeasr("transcribe", "ana+ben=call.wav") == (0, TRANSCRIPT, "")
    assert names("call.wav") == ["call-1", "call-2", "call-1"]
    assert set(names("call.wav", "--mix-channels")) == {"call"}


def test_a_start_places_a_file_and_a_name_that_returns_is_one_speaker(vibeasr):
    Path("take@2").write_bytes(Path("ben.flac").read_bytes())

    outcome = vibeasr("transcribe", "Ana=ana.wav@3.5", "take@2", "Ana=ben.flac@0:07")

    assert outcome.out.splitlines() == [
        "[00:01] take@2: hello there",
        "[00:03] Ana: good morning",
        "[00:05] Ana: bye",
        "[00:08] Ana: hello there",
    ]


def test_the_minutes_take_a_title_and_a_date(vibeasr):
    options = "--title", "Q1 <review>", "--date", "2026-03-01T00:30+09:00"

    assert vibeasr("transcribe", "ana.wav", "--minutes", "out", *options).status == 0

    minutes = json.loads(Path("out/minutes.json").read_text())
    assert (minutes["title"], minutes["started_at"]) == ("Q1 <review>", "2026-03-01T00:30:00+09:00")


def test_ctrl_c_prints_what_was_heard(vibeasr, monkeypatch):
    write_audio(Path("long.wav"), script(0.1, "hello", 60.0, "bye"))
    after_first_final(monkeypatch, lambda: signal.raise_signal(signal.SIGINT))

    status, out, err = vibeasr("transcribe", "long.wav", "--realtime", "--format", "seglst")

    assert (status, err) == (130, "")
    assert [row["words"] for row in json.loads(out)] == ["hello"]


def test_a_closed_pipe_stops_the_playing_quietly(vibeasr, engine, monkeypatch):
    write_audio(Path("long.wav"), script(0.1, "hello", 600.0, "bye"))

    def close_pipe():
        raise BrokenPipeError(32, "Broken pipe")

    after_first_final(monkeypatch, close_pipe)
    for name in ("stdout", "stderr"):  # Typer replaces them.
        monkeypatch.setattr(sys, name, getattr(sys, name))

    with pytest.raises(SystemExit, match="1"):
        vibeasr("transcribe", "long.wav", "--realtime")

    assert engine.streams[0].finished == 1
