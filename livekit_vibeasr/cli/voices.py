"""`vibeasr voices`: the people to name on a shared microphone."""

import asyncio
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option, Typer

from ..core.audio import Pcm, to_samples
from ..core.exports import one_line
from ..core.voices import check_name
from ..media import read_audio
from ..private import server_for
from . import terminal
from .options import Model, PrivateVoiceModel, Url

MAX_RECORDING_S = 60

app = Typer(help="Enrol people, to name them on a shared microphone.", rich_markup_mode=None)

Name = Annotated[str, Argument(help="What to call the person.")]
Folder = Annotated[Path, Option("--voices", help="The folder of voiceprints.")]
_FOLDER = Path("~/.vibeasr/voices")


@app.command()
def add(
    name: Name,
    file: Annotated[Path, Argument(help="3 to 60 s of that person alone.")],
    folder: Folder = _FOLDER,
    replace: Annotated[bool, Option("--replace", help="If the name is taken.")] = False,
    url: Url = None,
    model: Model = None,
    voice_model: PrivateVoiceModel = None,
) -> None:
    """Store a person's voiceprint. The recording is not kept."""
    from livekit.agents import APIError

    from ..client.enrolment import hear_voice, is_enrolled, save_voice
    from ..client.servers import Endpoint

    check_name(name)
    server = server_for(url, model, offline=False, voice_model=voice_model)
    if is_enrolled(folder, name) and not replace:
        raise ValueError(f"{name} is enrolled already: add --replace, or choose another name")
    pcm = _read_recording(file)
    with server:
        try:
            voiceprint = asyncio.run(hear_voice(name.strip(), pcm, Endpoint.resolve(url)))
        except APIError as error:
            raise OSError(error.message) from error
    save_voice(folder, voiceprint)
    terminal.say(f"Enrolled {name} in {folder}, from {voiceprint.duration_s:.0f} s of speech.")


@app.command("list")
def list_voices(folder: Folder = _FOLDER) -> None:
    """Print each person's name, seconds of speech and voice encoder."""
    from ..client.enrolment import load_voices

    for person in load_voices(folder):
        print(f"{person.name}\t{person.duration_s:.0f} s\t{one_line(person.encoder)}")


@app.command()
def forget(name: Name, folder: Folder = _FOLDER) -> None:
    """Delete a person's voiceprint."""
    from ..client.enrolment import forget_voice

    forget_voice(folder, name)
    terminal.say(f"Forgot {name}. A running agent knows the voice until its STT is made again.")


def _read_recording(file: Path) -> Pcm:
    pieces, num_samples = [], 0
    for piece in read_audio(file):
        pieces.append(piece)
        num_samples += len(piece)
        if num_samples > to_samples(MAX_RECORDING_S):
            raise ValueError(f"{file} is over {MAX_RECORDING_S} s long: cut it to 10 to 30 s")
    return np.concatenate(pieces)
