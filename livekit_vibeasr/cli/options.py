"""The options that several commands share."""

import json
from typing import Annotated, Any

from typer import BadParameter, Option

Model = Annotated[
    str | None,
    Option(help="A hub name or a folder. By default, the best model for this machine."),
]
VOICE_MODEL_HELP = (
    "The voice encoder for shared microphones: campplus (the default), resemblyzer, "
    "or the file or folder of its weights."
)
VoiceModel = Annotated[str | None, Option(envvar="VIBEASR_VOICE_MODEL", help=VOICE_MODEL_HELP)]
PrivateVoiceModel = Annotated[str | None, Option(help=VOICE_MODEL_HELP)]
"""For a command that may start a server of its own, which reads the environment itself."""
EngineName = Annotated[
    str | None,
    Option(
        "--engine",
        help="What runs a VibeVoice model: transformers, or vllm (on a GPU, if installed).",
    ),
]
Device = Annotated[
    str | None, Option(help="Such as cuda:1, mps or cpu. By default, the best for the model.")
]
Url = Annotated[
    str | None,
    Option(help="A model server. By default VIBEASR_URL, or else one is started for this run."),
]
VllmSettings = Annotated[
    list[str] | None,
    Option(
        "--vllm",
        metavar="NAME=VALUE",
        help="An engine argument for vLLM, such as tensor_parallel_size=2. Repeat it for more.",
    ),
]


def parse_vllm_settings(settings: list[str] | None) -> dict[str, Any]:
    """A value is JSON, or else a string."""
    parsed = {}
    for setting in settings or ():
        name, _, text = setting.partition("=")
        if not name or not text:
            raise BadParameter(f"{setting!r} is not NAME=VALUE", param_hint="--vllm")
        try:
            value = json.loads(text)
        except ValueError:
            value = text
        parsed[name.replace("-", "_")] = value
    return parsed


WebhookUrl = Annotated[
    str | None, Option(envvar="VIBEASR_WEBHOOK_URL", help="Where to post minutes that are owed.")
]
