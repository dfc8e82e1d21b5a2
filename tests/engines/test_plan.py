import json
import math

import pytest

from livekit_vibeasr.engines import plan as sizes
from livekit_vibeasr.engines.base import ModelError
from livekit_vibeasr.engines.hardware import Gpu, Hardware
from livekit_vibeasr.engines.plan import (
    OFFLINE_7B,
    PARAKEET,
    STREAMING_1_5B,
    STREAMING_7B,
    Runtime,
    make_plan,
)

MODELS = {"7B": STREAMING_7B, "1.5B": STREAMING_1_5B, "Parakeet": PARAKEET}
OLD_DRIVER = "the NVIDIA driver is too old"
NO_COMPILER = "vLLM needs a C compiler"


def card(gib, vllm=True, has_bfloat16=True, **facts):
    """The server's own CUDA context has taken half a GiB when the free memory is read."""
    return Hardware(64, Gpu("cuda", "card", gib - 0.5, has_bfloat16), has_vllm=vllm, **facts)


def way(placement):
    if placement.vllm is None:
        return "transformers"
    return "vLLM, 8 bits" if placement.is_quantised else "vLLM"


# Weights + 1 for the encoders + the engine's own + the least KV cache, in GiB.
NEEDS = {
    ("7B", "vLLM"): 15.52 + 1 + 2.5 + 0.875,
    ("7B", "vLLM, 8 bits"): 15.52 - 12.15 / 2 + 1 + 2.5 + 0.875,
    ("7B", "transformers"): 15.52 + 1 + 1 + 0.875,
    ("1.5B", "vLLM"): 4.6 + 1 + 2.5 + 0.4375,
    ("1.5B", "vLLM, 8 bits"): 4.6 - 2.44 / 2 + 1 + 2.5 + 0.4375,
    ("1.5B", "transformers"): 4.6 + 1 + 1 + 0.4375,
    ("Parakeet", "transformers"): 2.34 + 1,
    ("offline", "vLLM"): 15.52 + 1 + 2.5 + 3.555,
    ("offline", "transformers"): 15.52 + 1 + 1 + 3.555,
}


@pytest.mark.parametrize(
    ("gib", "vllm", "model", "how", "offline", "contexts"),
    [
        (6, True, "Parakeet", "transformers", False, 0),
        (7.6, True, "1.5B", "transformers", False, 1),
        (8, True, "1.5B", "vLLM, 8 bits", False, 2),
        (12, True, "1.5B", "vLLM", False, 12),
        (16, True, "7B", "vLLM, 8 bits", False, 4),
        (22.03, True, "7B", "vLLM", False, 4),
        (24, True, "7B", "vLLM", False, 8),
        (44.4, True, "7B", "vLLM", False, 45),
        (79, True, "7B", "vLLM", True, 67),
        (6, False, "Parakeet", "transformers", False, 0),
        (8, False, "1.5B", "transformers", False, 3),
        (12, False, "1.5B", "transformers", False, 17),
        (16, False, "1.5B", "transformers", False, 32),
        (22.03, False, "7B", "transformers", False, 7),
        (24, False, "7B", "transformers", False, 10),
        (44.4, False, "7B", "transformers", False, 48),
        (79, False, "7B", "transformers", True, 72),
    ],
)
def test_each_card_gets_a_plan_that_fits(gib, vllm, model, how, offline, contexts):
    plan = make_plan(card(gib, vllm), Runtime())

    assert (plan.live.model, plan.live.device, way(plan.live)) == (MODELS[model].name, "cuda", how)
    assert (bool(plan.offline), plan.live.contexts) == (offline, contexts)
    needed = NEEDS[model, how] + (NEEDS["offline", how] if offline else 0)
    assert needed <= gib - 0.5
    planned = sum(placement.needs_gib for placement in (plan.live, plan.offline) if placement)
    assert planned == pytest.approx(needed, abs=0.01)
    assert f"{gib - 0.5:.1f} GiB free" in plan.reason


@pytest.mark.parametrize("vllm", [True, False])
@pytest.mark.parametrize(
    ("facts", "device", "cause"),
    [
        ({}, "cpu", "no GPU"),
        ({"gpu_fault": OLD_DRIVER}, "cpu", OLD_DRIVER),
        ({"gpu": Gpu("mps", "Apple GPU", 48, False)}, "cpu", "only for a CUDA GPU"),
        ({"gpu": Gpu("cuda", "T4", 14.1, False)}, "cuda", "with bfloat16"),
        ({"gpu": Gpu("cuda", "busy card", 2)}, "cpu", "the 1.5B needs 7.0"),
    ],
    ids=["no GPU", "old driver", "Apple", "no bfloat16", "busy"],
)
def test_other_machines_get_parakeet_and_the_cause(vllm, facts, device, cause):
    plan = make_plan(Hardware(16, has_vllm=vllm, **facts), Runtime())

    assert (plan.live.model, plan.live.device, plan.offline) == (PARAKEET.name, device, None)
    assert cause in f"{plan.reason} {plan.warning}"


@pytest.mark.parametrize("vllm", [True, False])
def test_every_plan_fits_and_an_offline_model_leaves_20_contexts(vllm):
    for tenths in range(40, 1000):
        plan = make_plan(card(tenths / 10, vllm), Runtime())

        placed = [placement for placement in (plan.live, plan.offline) if placement]
        assert sum(placement.needs_gib for placement in placed) <= tenths / 10 - 0.5
        if plan.offline:
            assert plan.live.contexts >= 20 and not plan.live.is_quantised


def test_without_a_compiler_transformers_serves_and_the_cause_is_named():
    plan = make_plan(card(24, compiler_fault=NO_COMPILER), Runtime())

    assert way(plan.live) == "transformers" and NO_COMPILER in plan.warning


def test_a_card_that_is_too_small_for_vllm_is_told_that_transformers_serves():
    assert "two talkers: vLLM needs more" in make_plan(card(7.6), Runtime()).warning


def test_a_gpu_without_vllm_is_told_of_it_unless_transformers_was_asked_for():
    assert "[vllm] extra" in make_plan(card(24, vllm=False), Runtime()).warning
    assert make_plan(card(24, vllm=False), Runtime("transformers")).warning is None


@pytest.mark.parametrize(
    ("hardware", "runtime", "cause"),
    [
        (card(12), Runtime(), r"needs 13\.8 GiB, and the card has 11\.5"),
        (card(16), Runtime("transformers"), r"needs 18\.4 GiB"),
        (card(16), Runtime(vllm={"quantization": None}), r"needs 19\.9 GiB"),
        (card(24), Runtime(vllm={"max_model_len": 2**18}), r"needs 26\.9 GiB"),
        (card(24, vllm=False), Runtime("vllm"), r"\[vllm\] extra"),
        (card(24, compiler_fault=NO_COMPILER), Runtime("vllm"), NO_COMPILER),
        (card(24), Runtime("transformers", vllm={"max_num_seqs": 8}), "add --engine vllm"),
        (Hardware(64, gpu_fault=OLD_DRIVER), Runtime(), OLD_DRIVER),
        (Hardware(64, gpu_fault=OLD_DRIVER), Runtime(device="cuda"), OLD_DRIVER),
        (Hardware(64), Runtime(device="cuda"), "no CUDA GPU"),
        (Hardware(16), Runtime(), r"32\.0 GiB of memory on a CPU"),
        (Hardware(64, Gpu("mps", "Apple GPU", 48, False), "update macOS"), Runtime(), "macOS"),
    ],
)
def test_a_named_model_that_cannot_start_is_refused(hardware, runtime, cause):
    with pytest.raises(ModelError, match=cause):
        make_plan(hardware, runtime, STREAMING_7B)


@pytest.mark.parametrize(
    ("hardware", "runtime", "device", "how"),
    [
        (card(16), Runtime(), "cuda", "vLLM, 8 bits"),
        (card(16), Runtime(vllm={"tensor_parallel_size": 2}), "cuda", "vLLM"),
        (card(16), Runtime(vllm={"gpu_memory_utilization": 0.9}), "cuda", "vLLM, 8 bits"),
        (card(12), Runtime(vllm={"gpu_memory_utilization": 0.9}), "cuda", "vLLM, 8 bits"),
        (card(24), Runtime("transformers"), "cuda", "transformers"),
        (Hardware(64, Gpu("mps", "Apple", 48), has_vllm=True), Runtime(), "mps", "transformers"),
        (Hardware(64, has_vllm=True), Runtime(), "cpu", "transformers"),
        (Hardware(64, has_vllm=True), Runtime("vllm", "cpu"), "cpu", "vLLM"),
    ],
)
def test_a_named_model_runs_in_the_best_way_that_fits(hardware, runtime, device, how):
    live = make_plan(hardware, runtime, STREAMING_7B).live

    assert (live.device, way(live)) == (device, how)


def test_a_named_offline_model_leaves_less_for_the_live_one():
    plan = make_plan(card(40), Runtime(), offline_model=OFFLINE_7B)

    assert (way(plan.offline), way(plan.live)) == ("vLLM", "vLLM, 8 bits")
    with pytest.raises(ModelError, match="left for it"):
        make_plan(card(24), Runtime(), STREAMING_7B, OFFLINE_7B)
    with pytest.raises(ModelError, match="on a CPU"):
        make_plan(Hardware(48), Runtime(), STREAMING_7B, OFFLINE_7B)


def test_the_offline_model_joins_only_the_7b_and_only_if_wanted():
    assert make_plan(card(79), Runtime(), STREAMING_7B).offline
    assert not make_plan(card(79), Runtime(), STREAMING_1_5B).offline
    assert not make_plan(card(79), Runtime(), PARAKEET).offline
    assert not make_plan(card(79), Runtime(), offline_model=False).offline


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"engine": "onnx"}, "no engine called 'onnx'"),
        ({"vllm": {"kv_cache_dtype": "fp8"}}, "loop into nonsense"),
        ({"vllm": {"kv_cache_dtype": "fp8_e5m2"}}, "loop into nonsense"),
    ],
)
def test_options_that_never_work_are_refused(options, cause):
    with pytest.raises(ModelError, match=cause):
        Runtime(**options)


def test_the_plan_counts_the_contexts_that_the_engines_use():
    from livekit_vibeasr.engines.vibevoice import recognizer
    from livekit_vibeasr.engines.vibevoice.offline import engine

    assert sizes.CONTEXT_POSITIONS == recognizer.MAX_POSITIONS
    assert sizes.OFFLINE_POSITIONS == engine.MAX_POSITIONS + 1024


@pytest.mark.parametrize("spec", [STREAMING_7B, STREAMING_1_5B], ids=["7B", "1.5B"])
def test_the_sizes_are_those_of_the_published_checkpoints(data, spec):
    from livekit_vibeasr.engines.vibevoice.decoder import position_bytes
    from livekit_vibeasr.engines.vibevoice.weights import empty_network

    folder = data / "reference/checkpoints" / spec.name.partition("/")[2]
    network = empty_network(json.loads((folder / "config.json").read_bytes())).bfloat16()
    shapes = {name: weight.shape for name, weight in network.state_dict().items()}
    linear = [shape for name, shape in shapes.items() if "language_model.layers" in name]

    assert sum(map(math.prod, shapes.values())) / 2**29 == pytest.approx(spec.weights_gib, abs=0.01)
    assert sum(map(math.prod, linear)) / 2**29 == pytest.approx(spec.linear_gib, abs=0.01)
    assert position_bytes(network) == spec.position_kib * 1024
