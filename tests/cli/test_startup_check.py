import asyncio
import shutil
import threading
import urllib.request
from dataclasses import replace
from urllib.error import HTTPError

import pytest
import torch

from livekit_vibeasr.cli import startup_check
from livekit_vibeasr.cli.startup_check import SAID, check_engines, is_mostly_right
from livekit_vibeasr.engines.base import ModelError
from livekit_vibeasr.engines.load import CPU_MODEL, GPU_MODEL, identify, load_engine
from livekit_vibeasr.engines.plan import RELEASES, Placement, Plan
from tests.support.parakeet import parakeet
from tests.support.serving import free_port
from tests.support.tones import ToneEngine

SHAPES = {"streaming": (96, 2), "offline": (96, 2)}


@pytest.mark.parametrize(
    ("heard", "right"),
    [
        (SAID.upper().replace("TWENTIETH", "20th"), True),
        ("", False),
        ("Then we have decided to move the launch to the", False),
        (SAID + " Thursday?" * 30, False),
        (" ".join(reversed(SAID.split())), False),
    ],
    ids=["respelt", "nothing", "first chunk only", "loop", "reversed"],
)
def test_most_words_must_be_right(heard, right):
    assert is_mostly_right(heard) is right


@pytest.mark.usefixtures("data")
async def test_parakeet_passes_and_fails_once_a_layer_is_damaged(monkeypatch):
    plan, engine = Plan(Placement(CPU_MODEL)), parakeet()
    await check_engines(plan, engine, None)

    norm = engine._network._encoder._model.encoder.layers[-1].norm_out
    monkeypatch.setitem(norm._parameters, "weight", torch.nn.Parameter(-norm.weight.flip(0), False))

    with pytest.raises(ModelError, match=r'It heard ".*" for "Then we.*damaged download'):
        await check_engines(plan, engine, None)


@pytest.fixture
def published(monkeypatch, golden, tmp_path):
    """Declare a miniature, which hears no real speech, to be a release, and download it."""

    def published(kind):
        folder = shutil.copytree(golden / kind, tmp_path / "snapshots" / "c0ffee")
        spec = replace(identify(str(folder)), revision="c0ffee", shape=SHAPES[kind])
        monkeypatch.setitem(RELEASES, "tests/miniature", spec)
        return folder

    return published


@pytest.mark.parametrize("kind", ["streaming", "offline"])
def test_a_release_that_hears_wrong_words_is_never_ready(vibeasr, published, monkeypatch, kind):
    folder, port, statuses = published(kind), free_port(), []
    models = {"streaming": [folder], "offline": ["none", "--offline-model", folder]}[kind]

    def judge(heard):
        with pytest.raises(HTTPError) as caught:
            urllib.request.urlopen(f"http://127.0.0.1:{port}/health")
        statuses.append(caught.value.code)
        return is_mostly_right(heard)

    monkeypatch.setattr(startup_check, "is_mostly_right", judge)

    before = set(threading.enumerate())
    outcome = vibeasr("serve", "--port", port, "--device", "cpu", "--model", *models)

    assert (outcome.status, statuses) == (1, [503])
    assert "failed its start-up check. It heard" in outcome.err and "likely cause" in outcome.err
    assert "Listening" not in outcome.err
    assert "vibevoice" not in {thread.name for thread in set(threading.enumerate()) - before}


async def test_an_unpublished_checkpoint_is_served_whatever_it_hears(published, golden, caplog):
    placement = Placement(str(golden / "streaming"))
    engine = load_engine(placement)
    await check_engines(Plan(placement), engine, None)
    assert "start-up check" not in caplog.text

    published("streaming")  # Now it has a release's shape, as a fine-tune does.
    await check_engines(Plan(placement), engine, None)
    await engine.aclose()

    assert "served all the same" in caplog.text


@pytest.mark.parametrize(
    ("vllm", "cause"),
    [
        (None, "GPU's driver"),
        ({}, "--engine transformers"),
        ({"dtype": "half"}, r"--vllm settings \(dtype\)"),
        ({"quantization": "fp8_per_tensor"}, "quantised weights, so"),
    ],
)
async def test_the_likely_cause_follows_how_the_model_runs(vllm, cause):
    with pytest.raises(ModelError, match=cause):
        await check_engines(Plan(Placement(GPU_MODEL, "cuda", vllm)), ToneEngine(), None)


async def test_an_engine_that_never_answers_fails(monkeypatch):
    monkeypatch.setattr(startup_check, "TIMEOUT_S", 0.01)
    monkeypatch.setattr(startup_check, "transcribe_live", lambda *_: asyncio.Event().wait())

    with pytest.raises(ModelError, match="TimeoutError"):
        await check_engines(Plan(Placement(GPU_MODEL)), ToneEngine(), None)
