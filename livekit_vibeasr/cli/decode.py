"""`vibeasr decode`: the paper's loop on one file, with no server in between."""

import asyncio
import json
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from ..core.audio import Waveform, to_waveform
from ..engines.base import Engine, OfflineEngine
from ..engines.load import GPU_MODEL, NO_MODEL, identify, load_engine, load_offline_engine, plan_for
from ..engines.plan import OFFLINE_TYPE, Runtime
from ..media import read_audio
from . import terminal
from .options import Device, EngineName, VllmSettings, parse_vllm_settings


def decode(
    file: Annotated[Path, Argument(help="Audio or video.")],
    model: Annotated[str, Option(help="A VibeVoice-ASR checkpoint: a hub name or a folder.")],
    engine_name: EngineName = None,
    device: Device = None,
    vllm: VllmSettings = None,
    keyterms: Annotated[str | None, Option(help="Goes into the prompt as typed.")] = None,
    max_tokens: Annotated[
        int | None, Option(min=1, help="The cap for each chunk, or for a whole offline output.")
    ] = None,
) -> None:
    """Print a model's raw output, with no VAD and no guards."""
    audio = to_waveform(np.concatenate(list(read_audio(file))))
    runtime = Runtime(engine_name, device, parse_vllm_settings(vllm))
    with terminal.ending_on_ctrl_c():
        is_offline = identify(model).model_type == OFFLINE_TYPE
        plan = plan_for(*((NO_MODEL, model) if is_offline else (model, NO_MODEL)), runtime)
        if plan.live:
            job = _decode(load_engine(plan.live), audio, keyterms, max_tokens)
        elif plan.offline:
            job = _decode_offline(load_offline_engine(plan.offline), audio, keyterms, max_tokens)
    print(asyncio.run(job))


async def _decode_offline(
    engine: OfflineEngine, audio: Waveform, keyterms: str | None, max_tokens: int | None
) -> str:
    from ..engines.vibevoice.offline.engine import VibeVoiceOfflineEngine

    assert isinstance(engine, VibeVoiceOfflineEngine)
    try:
        return await engine.decode(audio, context_info=keyterms, max_tokens=max_tokens)
    finally:
        await engine.aclose()


async def _decode(
    engine: Engine, audio: Waveform, keyterms: str | None, max_tokens: int | None
) -> str:
    from ..engines.vibevoice.engine import VibeVoiceEngine

    try:
        if not isinstance(engine, VibeVoiceEngine):
            raise ValueError(
                f"{engine.info.name} is not a VibeVoice model: "
                f"decode with one such as {GPU_MODEL}, or use `vibeasr transcribe`"
            )
        chunks = []
        with terminal.progress() as progress:
            task = progress.add_task("Decoding", total=len(audio))
            async for text in engine.decode(audio, context_info=keyterms, max_tokens=max_tokens):
                chunks.append(text)
                progress.advance(task, engine.checkpoint.geometry.chunk_samples)
        return json.dumps(chunks, ensure_ascii=False, indent=2)
    finally:
        await engine.aclose()
