"""`vibeasr demo`: the bundled meeting, played live."""

from pathlib import Path

from . import terminal
from .options import Model, Url
from .tracks import open_tracks

TRACKS = Path(__file__).with_name("demo_meeting")


def demo(url: Url = None, model: Model = None) -> None:
    """Play a short three-person meeting, and show who says what as it is said."""
    terminal.say("A made-up meeting in synthetic voices, a track a person. It plays without sound.")
    tracks = open_tracks(map(str, sorted(TRACKS.glob("*.opus"))))
    from .meeting import Meeting

    Meeting(tracks, realtime=True).transcribe(url=url, model=model, language="en")
