"""`vibeasr download`: everything that a server needs to start without a network."""

import contextlib
from typing import Annotated

from typer import Option

from ..engines.base import ModelError
from ..engines.load import GPU_MODEL, locate, plan_for
from ..engines.plan import Runtime
from ..engines.voices import fetch_weights
from . import terminal
from .options import VoiceModel


def download(
    models: Annotated[
        list[str] | None,
        Option(
            "--model", help="A hub name; repeat it for more. By default, what serve would pick."
        ),
    ] = None,
    voice_model: VoiceModel = None,
) -> None:
    """Fetch models ahead of time, and print where they are."""
    with terminal.ending_on_ctrl_c():
        for model in dict.fromkeys(_with_companion(models) if models else _planned(None)):
            terminal.say(f"Fetching {model}")
            print(locate(model))
        terminal.say("Fetching the voice encoder")
        try:
            print(fetch_weights(voice_model)[1])
        except ModelError as error:
            if voice_model:
                raise
            terminal.say(f"Only personal tracks will work, not shared ones: {error}", "yellow")
    terminal.say("The server can now start with HF_HUB_OFFLINE=1.")


def _planned(model: str | None) -> list[str]:
    plan = plan_for(model, None, Runtime())
    return [placement.model for placement in (plan.live, plan.offline) if placement]


def _with_companion(models: list[str]) -> list[str]:
    """Named models are fetched even if they cannot start here: they may be for another machine."""
    with contextlib.suppress(ModelError):
        if GPU_MODEL in models:
            return models + _planned(GPU_MODEL)
    return models
