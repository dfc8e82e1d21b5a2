"""`vibeasr serve`: the model server."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from typer import BadParameter, Context, Option

from ..core.protocol import DEFAULT_PORT
from ..engines.base import Engine, ModelError, OfflineEngine
from ..engines.load import NO_MODEL, load_engine, load_offline_engine, plan_for
from ..engines.plan import Plan, Runtime
from ..engines.voices import load_speaker_embedder
from ..server import Server
from ..server.access import check_exposure
from ..server.app import DEFAULT_MAX_DELAY_S, DEFAULT_MAX_STREAMS
from ..server.loading import answering_probes
from . import terminal
from .options import Device, EngineName, Model, VllmSettings, VoiceModel, parse_vllm_settings
from .startup_check import check_engines

logger = logging.getLogger(__name__)

DRAIN_TIMEOUT_S = 25.0
"""Kubernetes kills a container 30 s after its SIGTERM."""


def serve(
    context: Context,
    model: Model = None,
    offline_model: Annotated[
        str | None,
        Option(
            help=f"For whole recordings, or `{NO_MODEL}`. By default, one is served where the GPU "
            f"has room for both. `--model {NO_MODEL}` serves it alone."
        ),
    ] = None,
    voice_model: VoiceModel = None,
    engine_name: EngineName = None,
    device: Device = None,
    vllm: VllmSettings = None,
    host: Annotated[str, Option(help="Any but loopback needs VIBEASR_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = DEFAULT_PORT,
    max_streams: Annotated[
        int, Option(min=1, help="Refuse any stream beyond this many.")
    ] = DEFAULT_MAX_STREAMS,
    max_delay: Annotated[
        float,
        Option(min=0.01, help="On vLLM, refuse streams once load adds this many seconds."),
    ] = DEFAULT_MAX_DELAY_S,
) -> None:
    """Run the model server. Its key, if any, is VIBEASR_API_KEY."""
    # A private server tells its parent where it is, and logs as tersely as its parent does.
    announce: Callable[[str], None] = context.obj or _log_address
    if context.obj is None:
        logging.basicConfig(force=True, format="%(asctime)s %(levelname)s %(message)s")
    api_key = os.environ.get("VIBEASR_API_KEY", "").strip() or None
    check_exposure(host, api_key)
    if model == NO_MODEL and offline_model in (None, NO_MODEL):
        raise BadParameter("there is nothing to serve: add --offline-model", param_hint="--model")
    runtime = Runtime(engine_name, device, parse_vllm_settings(vllm))
    # vLLM keeps the event loop of its first request, so the check and the server must share one.
    runner = context.with_resource(asyncio.Runner())
    with answering_probes(host, port), terminal.ending_on_ctrl_c():
        engine, offline = _start(plan_for(model, offline_model, runtime), runner)
    server = Server(
        engine,
        offline=offline,
        host=host,
        port=port,
        api_key=api_key,
        max_streams=max_streams,
        max_delay_s=max_delay,
        load_speaker_embedder=partial(load_speaker_embedder, voice_model),
    )
    engines = [loaded for loaded in (engine, offline) if loaded]
    # Nothing would restart a private server, so it waits for its engine to recover.
    runner.run(_serve(server, engines, announce, gives_up=context.obj is None))


def _start(plan: Plan, runner: asyncio.Runner) -> tuple[Engine | None, OfflineEngine | None]:
    """Load the plan's models and check them. A failure leaves no vLLM process on the GPU."""
    engine = offline = None
    try:
        if plan.offline:
            logger.info("Loading %s", plan.offline.model)
            offline = load_offline_engine(plan.offline)
        if plan.live:
            logger.info("Loading %s", plan.live.model)
            engine = load_engine(plan.live, beside=offline)
        runner.run(check_engines(plan, engine, offline))
    except ModelError as error:
        # Closing waits for an engine's thread, which a stalled one never ends.
        if not isinstance(error.__cause__, TimeoutError):
            for loaded in (engine, offline):
                if loaded:
                    runner.run(loaded.aclose())
        raise
    return engine, offline


async def _serve(
    server: Server,
    engines: list[Engine | OfflineEngine],
    announce: Callable[[str], None],
    *,
    gives_up: bool,
) -> None:
    """Ctrl-C stops at once. SIGTERM first lets each stream finish its utterance."""
    terminated = asyncio.Event()
    loop = asyncio.get_running_loop()
    previous = signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(terminated.set))
    endings: list[asyncio.Task[Any]] = [asyncio.create_task(terminated.wait())]
    if gives_up:
        endings.append(asyncio.create_task(server.wait_until_lost()))
    # A full collection of torch's and transformers' objects takes 0.3 s, while every final waits.
    gc.freeze()
    try:
        async with server:
            announce(server.url)
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if not terminated.is_set():
                raise ModelError(f"the engine is {server.fault}: see the log, and start it again")
            logger.info("Draining")
            await server.drain(DRAIN_TIMEOUT_S)
    finally:
        gc.unfreeze()
        signal.signal(signal.SIGTERM, previous)
        for ending in endings:
            ending.cancel()
        # Closing waits for an engine's thread, which a stalled one never ends.
        for engine in () if server.fault == "stalled" else engines:
            await engine.aclose()


def _log_address(url: str) -> None:
    logger.info("Listening on %s", url)
