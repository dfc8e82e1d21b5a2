"""`vibeasr transcribe`: files as the tracks of one room."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .formats import Format
from .options import Model, Url
from .tracks import open_tracks


def transcribe(
    files: Annotated[
        list[str], Argument(metavar="[NAME=]FILE...", help="Audio or video, a file a participant.")
    ],
    url: Url = None,
    model: Model = None,
    shared_mic: Annotated[
        bool, Option("--shared-mic", help="Tell apart several people in each file.")
    ] = False,
    voices: Annotated[
        Path | None, Option(help="With --shared-mic: a folder made by `vibeasr voices add`.")
    ] = None,
    realtime: Annotated[
        bool, Option("--realtime", help="Play at the pace of speech, with interim captions.")
    ] = False,
    keyterms: Annotated[str, Option(metavar="A,B", help="Names and jargon to expect.")] = "",
    language: Annotated[
        str | None, Option(help="Such as en or zh. A model that does not know it is an error.")
    ] = None,
    output: Annotated[Format, Option("--format", help="What to print.")] = Format.TEXT,
    minutes: Annotated[
        Path | None,
        Option(metavar="DIR", help="Also record into this new folder, and write minutes there."),
    ] = None,
) -> None:
    """Transcribe files that start together, each as one participant."""
    if voices and not shared_mic:
        raise ValueError("--voices names the people on a shared microphone: add --shared-mic")
    tracks = open_tracks(files)
    from .meeting import Meeting

    Meeting(tracks, realtime, output, folder=minutes).transcribe(
        url=url,
        model=model,
        shared_mic=shared_mic,
        voices=voices,
        keyterms=re.split("[,，、\n]", keyterms),
        language=language,
    )
