"""The options that several commands share."""

from typing import Annotated

from typer import Option

Model = Annotated[
    str | None,
    Option(help="A hub name or a folder. By default, the best model for this machine."),
]
EngineName = Annotated[
    str | None, Option("--engine", help="What runs a VibeVoice model. By default, transformers.")
]
Device = Annotated[
    str | None, Option(help="Such as cuda:1, mps or cpu. By default, the best for the model.")
]
Url = Annotated[
    str | None,
    Option(help="A model server. By default VIBEASR_URL, or else one is started for this run."),
]
