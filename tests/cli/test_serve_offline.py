import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.engines.vibevoice.driving import read_offline_case
from tests.support.fake_model import serve_fake
from tests.support.serving import free_port


async def transcribe_then_terminate(port, clip, prompt):
    url = f"http://127.0.0.1:{port}/v1"
    async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
        async with asyncio.timeout(60):
            while True:
                try:
                    models = [model.kind async for model in client.models.list()]
                    break
                except (openai.APIConnectionError, openai.InternalServerError):
                    await asyncio.sleep(0.02)
        try:
            return models, await client.audio.transcriptions.create(
                model="any", file=clip, prompt=prompt, response_format="diarized_json"
            )
        finally:
            os.kill(os.getpid(), signal.SIGTERM)


@pytest.mark.parametrize("kinds", [["offline"], ["streaming", "offline"]], ids="+".join)
def test_openais_client_gets_the_offline_models_transcript(vibeasr, golden, kinds):
    case, port = read_offline_case("hotwords"), free_port()
    models = ["--offline-model", golden / "offline"]
    models += ["--model", golden / "streaming" if "streaming" in kinds else "none"]

    with ThreadPoolExecutor() as pool:
        visit = transcribe_then_terminate(port, golden / "clips" / "hotwords.wav", case.context)
        result = pool.submit(asyncio.run, visit)
        assert vibeasr("serve", "--port", port, "--device", "cpu", *models).status == 0

    served, reply = result.result()
    assert (served, reply.model) == (kinds, str(golden / "offline"))
    assert [(segment.speaker, segment.text) for segment in reply.segments] == [
        ("AB"[segment.label], segment.text) for segment in case.transcript.segments
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--model", "none"], "nothing to serve"), (["--vllm", "fp8"], "not NAME=VALUE")],
)
def test_senseless_options_are_refused(vibeasr, options, cause):
    assert cause in vibeasr("serve", "--port", 0, *options).error


def test_settings_reach_vllm_as_json_or_text(vibeasr, monkeypatch):
    def load_engine(placement):
        raise ValueError(repr(placement.vllm))

    serve_fake(load_engine, monkeypatch.setattr)
    settings = ["--vllm", "tensor-parallel-size=2", "--vllm", "dtype=half"]

    error = vibeasr("serve", "--port", 0, "--offline-model", "none", *settings).error

    assert "{'tensor_parallel_size': 2, 'dtype': 'half'}" in error
