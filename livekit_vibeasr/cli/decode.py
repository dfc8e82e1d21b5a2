"""`vibeasr decode`: the paper's loop on one file, with no server in between."""

import asyncio
import json
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from ..core.audio import Waveform, to_waveform
from ..engines.base import Engine
from ..engines.load import GPU_MODEL, load_engine
from ..media import read_audio
from . import terminal
from .options import Device, EngineName


def decode(
    file: Annotated[Path, Argument(help="Audio or video.")],
    model: Annotated[str, Option(help="A VibeVoice-ASR checkpoint: a hub name or a folder.")],
    engine_name: EngineName = None,
    device: Device = None,
    keyterms: Annotated[str | None, Option(help="Goes into the prompt as typed.")] = None,
    max_tokens: Annotated[int | None, Option(min=1, help="The cap for each chunk.")] = None,
) -> None:
    """Print a model's raw output, with no VAD and no guards."""
    audio = to_waveform(np.concatenate(list(read_audio(file))))
    with terminal.ending_on_ctrl_c():
        engine = load_engine(model, engine=engine_name, device=device)
    chunks = asyncio.run(_decode(engine, audio, keyterms, max_tokens))
    print(json.dumps(chunks, ensure_ascii=False, indent=2))


async def _decode(
    engine: Engine, audio: Waveform, keyterms: str | None, max_tokens: int | None
) -> list[str]:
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
        return chunks
    finally:
        await engine.aclose()
