import json

import pytest

from livekit_vibeasr.engines.load import CPU_MODEL
from tests.support.tones import ToneEngine


@pytest.mark.parametrize("case", ["bilingual", "hotwords", "meeting_capped"])
def test_the_chunks_are_the_references(vibeasr, golden, case):
    expected = json.loads((golden / "expected" / "streaming" / f"{case}.json").read_bytes())
    options = ["--max-tokens", expected["max_new_tokens_per_chunk"], "--device", "cpu"]
    if expected["context_info"]:
        options += ["--keyterms", expected["context_info"]]

    status, out, _ = vibeasr(
        "decode", golden / "clips" / expected["clip"], "--model", golden / "streaming", *options
    )

    assert status == 0
    assert json.loads(out) == [chunk["text"] for chunk in expected["chunks"]]


def test_an_offline_checkpoint_prints_its_raw_output(vibeasr, golden):
    expected = json.loads((golden / "expected" / "offline" / "hotwords.json").read_bytes())
    options = ["--model", golden / "offline", "--keyterms", expected["context_info"]]

    outcome = vibeasr("decode", golden / "clips" / "hotwords.wav", "--device", "cpu", *options)

    assert (outcome.status, outcome.out) == (0, expected["raw"] + "\n")


def test_a_bad_file_is_reported_before_the_model_is_looked_for(vibeasr, tmp_path):
    outcome = vibeasr("decode", tmp_path / "gone.wav", "--model", tmp_path / "no-model")

    assert "gone.wav: No such file" in outcome.error


def test_a_model_without_chunks_is_refused(vibeasr, golden, monkeypatch):
    monkeypatch.setattr("livekit_vibeasr.cli.decode.load_engine", lambda *_, **__: ToneEngine())

    outcome = vibeasr("decode", golden / "clips" / "pause.wav", "--model", CPU_MODEL)

    assert "is not a VibeVoice model" in outcome.error
    assert outcome.out == ""
