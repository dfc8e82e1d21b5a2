"""What `vibeasr serve` does with vLLM before it is ready."""

import pytest

from livekit_vibeasr.cli.startup_check import check_engines
from livekit_vibeasr.engines.base import ModelError
from livekit_vibeasr.engines.load import GPU_MODEL, load_engine
from livekit_vibeasr.engines.plan import EIGHT_BITS, OFFLINE_7B, Placement, Plan
from tests.engines.vibevoice.driving import read_case
from tests.support.vibevoice import MINIATURE

from . import on_cpu

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_a_miniature_in_a_releases_place_fails_the_start_up_check(engine, offline):
    with pytest.raises(ModelError, match=r"It heard .* vLLM's kernels"):
        await check_engines(Plan(Placement(GPU_MODEL, vllm={})), engine, None)
    with pytest.raises(ModelError, match=r"It heard .* vLLM's kernels"):
        await check_engines(Plan(None, Placement(OFFLINE_7B.name, vllm={})), None, offline)


async def test_8_bit_weights_load_through_the_plugin_and_keep_the_words():
    settings = on_cpu.SETTINGS | {"quantization": EIGHT_BITS, "dtype": "bfloat16"}
    engine, case = load_engine(Placement(str(MINIATURE), vllm=settings)), read_case("meeting")
    try:
        texts = [text async for text in engine.decode(case.audio)]
        (dtypes,) = await engine.decoder.llm.collective_rpc("weight_dtypes")
    finally:
        await engine.aclose()

    assert texts == case.texts
    rounded = {name for name, dtype in dtypes.items() if "float8" in dtype}
    assert rounded == {name for name in dtypes if name.endswith("proj.weight")} != set()
