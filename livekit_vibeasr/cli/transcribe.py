"""`vibeasr transcribe`: files as the tracks of one room."""

import re
from datetime import datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .formats import Format
from .options import Model, PrivateVoiceModel, Url
from .tracks import open_tracks


def transcribe(
    files: Annotated[
        list[str],
        Argument(
            metavar="[NAME=]FILE[@START]...",
            help="Audio or video. START is when it begins, in seconds.",
        ),
    ],
    url: Url = None,
    model: Model = None,
    shared_mic: Annotated[
        bool, Option("--shared-mic", help="Tell apart several people in each file.")
    ] = False,
    num_speakers: Annotated[
        int | None, Option(help="With --shared-mic: how many people each file has, if you know.")
    ] = None,
    voice_model: PrivateVoiceModel = None,
    voices: Annotated[
        Path | None, Option(help="With --shared-mic: a folder made by `vibeasr voices add`.")
    ] = None,
    split: Annotated[
        bool | None,
        Option(
            "--split-channels/--mix-channels",
            help="Make each channel a speaker, or each file. By default, the sound decides.",
            show_default=False,
        ),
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
    title: Annotated[
        str | None, Option(help="The minutes' title. By default, their folder's name.")
    ] = None,
    date: Annotated[
        str | None, Option(help="When the meeting began, as in 2026-03-14T09:30. By default, now.")
    ] = None,
) -> None:
    """Transcribe files as the participants of one meeting."""
    if (title or date) and not minutes:
        raise ValueError("--title and --date are for the minutes: add --minutes DIR")
    started_at = _parse_date(date) if date else None
    if voices and not shared_mic:
        raise ValueError("--voices names the people on a shared microphone: add --shared-mic")
    if num_speakers is not None and not shared_mic:
        raise ValueError(
            "--num-speakers counts the people on a shared microphone: add --shared-mic"
        )
    tracks = open_tracks(files, split=split)
    from .playback import FilePlayback

    FilePlayback(tracks, realtime, output, minutes, title, started_at).transcribe(
        url=url,
        model=model,
        voice_model=voice_model,
        shared_mic=shared_mic,
        num_speakers=num_speakers,
        voices=voices,
        keyterms=re.split("[,，、\n]", keyterms),
        language=language,
    )


def _parse_date(text: str) -> datetime:
    """Read ISO 8601. A time without an offset is local."""
    try:
        date = datetime.fromisoformat(text.strip())
        return date if date.tzinfo else date.astimezone()
    except (ValueError, OverflowError):
        raise ValueError(
            f"--date {text!r} must look like 2026-03-14, 2026-03-14T09:30 or 2026-03-14T09:30+01:00"
        ) from None
