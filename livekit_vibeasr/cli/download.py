"""`vibeasr download`: everything that a server needs to start without a network."""

from typing import Annotated

from typer import Option

from ..engines.load import choose_model, choose_offline_model, locate
from ..engines.voices import fetch_weights
from . import terminal


def download(
    models: Annotated[
        list[str] | None,
        Option(
            "--model", help="A hub name; repeat it for more. By default, what serve would pick."
        ),
    ] = None,
) -> None:
    """Fetch models ahead of time, and print where they are."""
    with terminal.ending_on_ctrl_c():
        terminal.say("Fetching the voice encoder")
        print(fetch_weights())
        models = models or [choose_model(None)]
        companions = filter(None, [choose_offline_model(model, None) for model in models])
        for model in dict.fromkeys([*models, *companions]):
            terminal.say(f"Fetching {model}")
            print(locate(model))
    terminal.say("The server can now start with HF_HUB_OFFLINE=1.")
