"""`vibeasr demo`: the bundled meeting, played live."""

from datetime import datetime
from pathlib import Path

from . import terminal
from .options import Model, Url
from .tracks import open_tracks

TRACKS = Path(__file__).with_name("demo_meeting")
TITLE = "Demo meeting"


def demo(url: Url = None, model: Model = None) -> None:
    """Play a short three-person meeting with live captions, and write its minutes."""
    terminal.say("A made-up meeting in synthetic voices, a track a person. It plays without sound.")
    tracks = open_tracks(map(str, sorted(TRACKS.glob("*.opus"))))
    from ..notes.store.folder import new_path
    from .playback import FilePlayback

    folder = new_path(Path("meetings"), TITLE, datetime.now())
    playback = FilePlayback(tracks, realtime=True, folder=folder, title=TITLE)
    playback.transcribe(url=url, model=model, language="en")
