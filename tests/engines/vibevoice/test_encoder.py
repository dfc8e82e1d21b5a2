"""Windows that wait together are encoded together, with the same result."""

import asyncio
import contextlib
import json
import threading

import numpy as np
import pytest
import torch

from livekit_vibeasr.engines.base import Priority
from livekit_vibeasr.engines.vibevoice import weights
from livekit_vibeasr.engines.vibevoice.encoder import encode_batch
from tests.support.vibevoice import MINIATURE, TOLERANCE, WINDOW_SAMPLES

from .driving import read_case

FINAL, INTERIM = Priority.FINAL, Priority.INTERIM
CASE = read_case("pause")


@pytest.fixture
def windows(engine):
    return [window for _, window in engine.checkpoint.geometry.windows(CASE.audio)]


@pytest.fixture
def projector(engine):
    return engine.checkpoint.network.model.multi_modal_projector


@pytest.fixture
def batches(projector, monkeypatch):
    monkeypatch.setattr("livekit_vibeasr.engines.thread.STALE_INTERIM_S", 1000)
    sizes = []
    with projector.register_forward_hook(lambda _, __, rows: sizes.append(len(rows))):
        yield sizes


@contextlib.asynccontextmanager
async def queued(engine, windows, priorities):
    """Queue the windows while the thread is busy, and free it after the block."""
    busy = threading.Event()
    blocker = asyncio.create_task(engine.thread.run(busy.wait, FINAL))
    tasks = [
        asyncio.create_task(engine.encoder.encode(window, priority))
        for window, priority in zip(windows, priorities, strict=False)
    ]
    await asyncio.sleep(0)
    yield tasks
    await asyncio.sleep(0)
    busy.set()
    await asyncio.wait([blocker, *tasks])


async def test_batched_features_equal_single_ones(engine, windows, batches):
    async with queued(engine, windows, [FINAL] * 6) as tasks:
        pass

    assert batches == [4, 2]
    assert len({task.result().id for task in tasks}) == 6
    for task, expected in zip(tasks, CASE.windows, strict=True):
        features = task.result().features
        np.testing.assert_allclose(features, expected.features, atol=TOLERANCE, rtol=0)
        assert features.untyped_storage().nbytes() == features.nbytes


async def test_a_lone_final_goes_first_and_alone(engine, windows, batches):
    async with queued(engine, windows * 2, [INTERIM] * 8 + [FINAL]):
        pass

    assert batches == [1, 4, 4]


async def test_a_cancelled_window_is_not_encoded(engine, windows, batches):
    async with queued(engine, windows, [FINAL] * 2) as tasks:
        tasks[1].cancel()

    assert batches == [1]


async def test_a_failed_batch_fails_one_window(engine, windows, projector):
    def fail_once(*_):
        hook.remove()
        raise torch.OutOfMemoryError

    hook = projector.register_forward_hook(fail_once)
    async with queued(engine, windows, [FINAL] * 2) as (first, second):
        pass

    assert isinstance(first.exception(), torch.OutOfMemoryError)
    np.testing.assert_allclose(second.result().features, CASE.windows[1].features, atol=TOLERANCE)


def test_the_encoders_never_read_a_value_so_a_cuda_graph_can_hold_them():
    network = weights.empty_network(json.loads((MINIATURE / "config.json").read_bytes()))

    rows = encode_batch(network.model, torch.zeros(2, WINDOW_SAMPLES, device="meta"))

    assert rows.shape[:2] == (2, 26)
