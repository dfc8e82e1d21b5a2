"""`vibeasr meetings`: lists, searches, corrects and erases stored meetings."""

import dataclasses
import json
import re
import sys
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, BadParameter, Option, Typer

from ..core.exports import one_line
from . import terminal
from .options import WebhookUrl

if TYPE_CHECKING:
    from ..notes.meetings import ListedMeeting, Removal

app = Typer(help="List, search, correct and erase stored meetings.", rich_markup_mode=None)

Root = Annotated[str, Argument(help="A folder or URL of meetings, or one meeting's.")]
AsJson = Annotated[bool, Option("--json", help="Print a JSON object for each.")]

UNREACHABLE = (
    "This cannot reach minutes that were delivered, exported or backed up, a bucket's old "
    "versions, another machine's search cache or working copies, an enrolled voice (`vibeasr "
    "voices forget`), or meetings that they were not in. Other people's audio still says the name, "
    "and may hold a trace of their voice where both spoke at once. What others said about them "
    "stays, as does a name that was misspelt, shortened or inflected."
)


@app.command("list")
def list_(root: Root, as_json: AsJson = False) -> None:
    """Print each meeting's date, title, people, state and folder."""
    from ..notes.meetings import list_meetings

    for each in list_meetings(root):
        people = ", ".join(dict.fromkeys(each.people.values()))
        _print(each, as_json, _date(each), each.title, people, each.state, each.location)


@app.command()
def search(
    root: Root,
    words: Annotated[list[str] | None, Argument(help="A hit has all of them.")] = None,
    speaker: Annotated[str | None, Option(help="Only this person's, by name or id.")] = None,
    since: Annotated[datetime | None, Option(formats=["%Y-%m-%d"], help="The first day.")] = None,
    until: Annotated[datetime | None, Option(formats=["%Y-%m-%d"], help="The last day.")] = None,
    limit: Annotated[int, Option(min=1, help="The most hits to print.")] = 50,
    as_json: AsJson = False,
) -> None:
    """Find words in transcripts and notes, from the newest meeting back."""
    from ..notes.meetings import search_meetings
    from ..notes.minutes.render import clock

    text = " ".join(words or ())
    hits = search_meetings(root, text, speaker=speaker, since=since, until=until, limit=limit + 1)
    for hit in hits[:limit]:
        who = hit.speaker if hit.kind == "said" else f"{hit.speaker} ({hit.kind.replace('_', ' ')})"
        place = _date(hit.meeting), hit.meeting.title, clock(hit.start_s)
        _print(hit, as_json, *place, who, hit.text, hit.link or hit.meeting.location)
    if not hits:
        terminal.say("Nothing was found.")
    elif len(hits) > limit:
        terminal.say("There are more: raise --limit, or narrow the search.", "dim")


@app.command()
def fix(
    folder: Annotated[str, Argument(metavar="DIR", help="A meeting's folder or URL.")],
    replace: Annotated[
        list[str] | None,
        Option(metavar="OLD=NEW", help="Replace misheard words. Repeat it for more."),
    ] = None,
    speaker: Annotated[
        str | None, Option(help="Who really said --lines: a name, an id or a new name.")
    ] = None,
    lines: Annotated[
        str | None, Option(metavar="12,15-17", help="Only these lines, as minutes.md numbers them.")
    ] = None,
    rename: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Rename a speaker, by name or id.")
    ] = None,
    webhook: WebhookUrl = None,
) -> None:
    """Correct a meeting in every file. It lasts through a new pass or summary."""
    from ..notes.meetings import fix_meeting
    from ..notes.webhook import Webhook
    from .finishing import send_corrections

    receiver = Webhook.at(webhook) if webhook else None
    minutes = fix_meeting(
        folder,
        replace=_pairs(replace, "--replace"),
        speaker=speaker,
        lines=_numbers(lines),
        rename=_pairs(rename, "--rename"),
    )
    if speaker:
        terminal.say(f"The speakers are: {', '.join(each.name for each in minutes.attendees)}.")
    print(f"{folder.rstrip('/')}/minutes.md")
    send_corrections([folder], receiver)


@app.command()
def forget(
    root: Root,
    person: Annotated[str, Argument(help="An id, or a whole name as `list` prints it.")],
    every: Annotated[bool, Option("--every", help="Erase everyone it could mean.")] = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
    webhook: WebhookUrl = None,
) -> None:
    """Erase a person's voice, words and name. This cannot be undone."""
    from ..notes.meetings import forget_person
    from ..notes.webhook import Webhook
    from .finishing import send_corrections

    receiver = Webhook.at(webhook) if webhook else None

    def confirm(removals: Sequence["Removal"]) -> bool:
        for each in removals:
            _show(each)
        print(UNREACHABLE, flush=True)
        if not (yes or sys.stdin.isatty()):
            raise ValueError("nothing was erased, as there is no terminal to ask in: add --yes")
        if not (yes or typer.confirm("Erase this for good?", err=True)):
            raise ValueError("nothing was erased")
        return True

    removals = forget_person(root, person, every=every, confirm=confirm)
    terminal.say("Erased." if removals else "Finished the erasure that was cut off.")
    send_corrections(map(_location_after, removals), receiver)


def _location_after(removal: "Removal") -> str:
    parent, _, name = removal.location.rpartition("/")
    return f"{parent}/{removal.new_name or name}"


def _show(removal: "Removal") -> None:
    people = ", ".join(f"{name} ({id})" for id, name in removal.people.items())
    counts = f"lines {removal.num_lines}, notes {removal.num_notes}, takes {removal.num_takes}"
    details = [
        f"Removes {people}: {counts}, their part of the mix, and any copies in the folder.",
        *([f"Renames the folder to {removal.new_name}."] if removal.new_name else []),
        *(f"Leaves: {text}" for text in removal.mentions),
        *removal.unreachable,
    ]
    print(one_line(removal.location), *(f"  {one_line(each)}" for each in details), sep="\n")


def _print(record: Any, as_json: bool, *columns: str) -> None:
    if as_json:
        print(json.dumps(dataclasses.asdict(record), default=datetime.isoformat))
    else:
        print(*map(one_line, columns), sep="\t")


def _date(meeting: "ListedMeeting") -> str:
    return f"{meeting.started_at:%Y-%m-%d %H:%M}" if meeting.started_at else ""


def _pairs(given: list[str] | None, option: str) -> dict[str, str]:
    if any("=" not in each for each in given or ()):
        raise BadParameter("write OLD=NEW", param_hint=option)
    return dict(each.split("=", 1) for each in given or ())


def _numbers(lines: str | None) -> list[int]:
    numbers: list[int] = []
    for part in lines.split(",") if lines is not None else ():
        match = re.fullmatch(r"\s*(\d{1,6})(?:\s*[-–]\s*(\d{1,6}))?\s*", part)
        if not (match and (run := range(int(match[1]), int(match[2] or match[1]) + 1))):
            raise BadParameter("write numbers and ranges, such as 12,15-17", param_hint="--lines")
        numbers += run
    return numbers
