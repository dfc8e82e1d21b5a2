import asyncio
import json
import sys
from pathlib import Path

import pytest

from livekit_vibeasr import evaluation
from livekit_vibeasr.core.protocol import Segment
from livekit_vibeasr.engines.base import OfflineResult
from tests.support.files import write_audio
from tests.support.offline import ScriptedOffline
from tests.support.serving import limit_retries, serve
from tests.support.tones import LoudnessVAD, ToneEngine, read, script

MEASURES = ("WER", "cpWER", "tcpWER", "DER")


def label(*rows):
    keys = "session_id", "speaker", "start_time", "end_time", "words", "language"
    Path("set/reference.json").write_text(
        json.dumps([dict(zip(keys, e, strict=False)) for e in rows])
    )


def label_call():
    """The live model hears `hello there` where the reference has `hello friend`."""
    write_audio(Path("set/call.ana.wav"), script(0.1, "good morning please stop", 1.5))
    write_audio(Path("set/call.ben.wav"), script(1.4, "hello there", 0.2))
    label(
        ("call", "ana", 0.1, 1.0, "Good morning, please stop."),
        ("call", "ben", 1.4, 1.85, "Hello friend"),
    )


def label_readings(**languages):
    for name in languages:
        write_audio(Path(f"set/{name}.wav"), script(0.1, "hello there", 0.16))
    label(*((name, "ana", 0, 0.7, *said) for name, said in languages.items()))


def hear_a_friend(audio, context):
    return OfflineResult(
        tuple(
            Segment(text=e.text.replace("there", "friend"), start=e.start, end=e.end, label=0)
            for e in read(audio)
        )
    )


def saved(name="scores"):
    return json.loads(Path(f"out/{name}.json").read_bytes())


@pytest.fixture
def evaluate(vibeasr, monkeypatch, tmp_path, caplog):
    pytest.importorskip("meeteval")
    caplog.set_level("CRITICAL", "livekit_vibeasr.server")
    monkeypatch.chdir(tmp_path)
    for module in ("stt.plugin", "notes.final_pass.run"):
        monkeypatch.setattr(f"livekit_vibeasr.{module}.DefaultVAD", LoudnessVAD)
    limit_retries(monkeypatch, 0)

    async def run(engine, *args, **options):
        async with serve(engine, **options) as server:
            command = "eval", "set", "--url", server.url, "--output=out", *args
            return await asyncio.to_thread(vibeasr, *command)

    return run


async def test_the_four_modes_side_by_side(evaluate):
    label_call()
    Path("terms.txt").write_text("LiveKit\n")
    engine = ToneEngine()

    result = await evaluate(
        engine, "--keyterms-file=terms.txt", offline=ScriptedOffline(hear_a_friend)
    )

    assert result.status == 0
    scores = {each["mode"]: [each[name] for name in MEASURES[:3]] for each in saved()["scores"]}
    live = [16.67] * 3
    assert scores == {"paper": live, "fresh": live, "kept": live, "offline": [0, 0, 0]}
    assert "personal tracks en fresh 1 16.7 16.7 16.7 0.0 6/6 2/2" in " ".join(result.out.split())
    assert "offline is the text of scripted-offline" in result.out
    assert [each["words"] for each in saved("offline")][-1] == "hello friend"
    # The reference's names are not given away as keyterms.
    opened = {(e.options.cadence, e.options.keep_context, e.keyterms) for e in engine.streams[1:]}
    assert opened == {
        ("continuous", False, ("LiveKit",)),
        ("utterance", False, ("LiveKit",)),
        ("utterance", True, ("LiveKit",)),
    }


async def test_a_mode_that_cannot_differ_is_run_once(evaluate):
    label_readings(a=["hello there"])
    engine = ToneEngine(context_samples=1000)

    result = await evaluate(engine, "--modes=Kept, fresh")

    assert [(e["mode"], e["WER"]) for e in saved()["scores"]] == [("fresh", 0), ("kept", 0)]
    assert not any(each.options.keep_context for each in engine.streams)
    assert "tones always hears the speech before an utterance" in result.out


async def test_one_file_of_several_speakers_is_a_shared_microphone(evaluate):
    write_audio(Path("set/room.wav"), script(0.1, "good morning", 1.0, "hello there", 0.2))
    label(("room", "ana", 0.1, 0.54, "good morning"), ("room", "ben", 1.54, 2.0, "hello there"))
    engine = ToneEngine(labels=True)

    result = await evaluate(engine, "--modes=kept")

    (score,) = saved()["scores"]
    assert (score["WER"], score["cpWER"], score["heard"]["speakers"]) == (0, 100, 1)
    assert engine.streams[-1].options.shared_mic
    assert "a shared microphone always keeps its context" in result.out


async def test_languages_are_scored_apart_and_whole_files_have_no_timing(evaluate):
    label_readings(a=["hello there"], b=["Um hello there", "de"])
    engine = ToneEngine()

    result = await evaluate(engine, "--modes=fresh")

    scores = {each["language"]: [each[name] for name in MEASURES] for each in saved()["scores"]}
    blank = [None] * 3
    assert scores == {"de": [33.33, *blank], "en": [0, *blank], "all": [20, *blank]}
    assert [each.options.language for each in engine.streams[1:]] == [None, "de"]
    assert "No tcpWER or DER" in result.out


async def test_a_language_that_the_model_lacks_is_reported(evaluate):
    label_readings(a=["hello there"], b=["你好", "zh"])

    result = await evaluate(ToneEngine(), "--modes=fresh")

    assert "tones does not know the language zh" in result.error
    assert {e["language"]: e["WER"] for e in saved()["scores"]} == {"en": 0, "zh": None}


async def test_a_reference_without_words_counts_what_was_heard(evaluate):
    label_readings(noise=[""])

    result = await evaluate(ToneEngine(), "--modes=fresh")

    assert result.status == 0
    assert "fresh 1 - - - - 2/0 1/0" in " ".join(result.out.split())


async def test_a_gap_withholds_the_score(evaluate):
    label_readings(a=["hello there"], b=["stop"])
    write_audio(Path("set/b.wav"), script(0.1, "stop", 0.4))
    engine = ToneEngine()
    decode = engine.decode

    async def fail_on_one_word(audio, priority):
        if any(word.text == "stop" for word in read(audio)):
            raise RuntimeError("out of memory")
        return await decode(audio, priority)

    engine.decode = fail_on_one_word

    result = await evaluate(engine, "--modes=fresh")

    assert "No score for b (fresh): the speech at" in result.error
    assert "failed" in result.out
    assert [each["WER"] for each in saved()["scores"] + saved()["sessions"]] == [None, 0, None]


async def test_a_failed_offline_pass_is_not_scored_by_its_live_text(evaluate):
    label_call()

    def fail(audio, context):
        raise RuntimeError("out of memory")

    result = await evaluate(ToneEngine(), "--modes=fresh,offline", offline=ScriptedOffline(fail))

    assert "No score for call (offline)" in result.error
    assert [each["WER"] for each in saved()["scores"]] == [16.67, None]


async def test_unpaired_files_are_named_before_the_server_is_asked(evaluate):
    label_call()
    Path("set/call.ben.wav").unlink()
    engine = ToneEngine()

    assert "no audio for call.ben" in (await evaluate(engine)).error
    assert not engine.streams


def test_missing_scorers_name_the_extra(vibeasr, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "meeteval.io", None)
    monkeypatch.delattr(evaluation, "scoring", raising=False)
    for module in ("report", "scoring"):
        monkeypatch.delitem(sys.modules, f"livekit_vibeasr.evaluation.{module}", raising=False)

    assert "install the `eval` extra" in vibeasr("eval", tmp_path).error


def test_an_unknown_mode_lists_the_modes(vibeasr, tmp_path):
    assert "paper,fresh,kept,offline" in vibeasr("eval", tmp_path, "--modes=fast").error
