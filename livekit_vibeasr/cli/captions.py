"""Live captions and a progress bar, at the foot of the terminal."""

import itertools
import sys
from collections import defaultdict, deque
from typing import Self

from rich.console import Group
from rich.live import Live
from rich.text import Text

from ..core.transcript import Utterance
from . import terminal
from .formats import Format, text_columns

_COLOURS = ("cyan", "magenta", "green", "yellow", "blue", "red")
_RECENT_FINALS = 5


class Captions:
    """Shows the latest utterances on standard error, if it is a terminal, and erases them after.

    Args:
        printing: Print each final on standard output as it comes, in this format.
    """

    def __init__(self, duration_s: float | None, printing: Format | None) -> None:
        self._printing = printing
        self._recent: deque[Text] = deque(maxlen=_RECENT_FINALS)
        self._open: dict[str, Text] = {}
        self._colours: dict[str, str] = defaultdict(itertools.cycle(_COLOURS).__next__)
        self._progress = terminal.progress()
        self._task = self._progress.add_task("Listening", total=duration_s)
        self._live = Live(
            self._progress,
            console=terminal.stderr,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=10,
        )

    def __enter__(self) -> Self:
        if terminal.stderr.is_terminal:
            self._live.start(refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def advance_to(self, time_s: float) -> None:
        self._progress.update(self._task, completed=time_s)

    def show(self, utterance: Utterance) -> None:
        if utterance.text and not utterance.is_final:
            self._open[utterance.id] = self._caption(utterance)
        else:
            self._open.pop(utterance.id, None)
        if utterance.is_final and not self._printing:
            self._recent.append(self._caption(utterance))
        self._live.update(Group(*self._recent, *self._open.values(), self._progress))
        if utterance.is_final and self._printing:
            self._print(utterance, self._printing)

    def _print(self, final: Utterance, output: Format) -> None:
        line = output.render([final])
        if self._live.is_started and sys.stdout.isatty():
            # Both streams are this terminal, and only the console can print above the captions.
            shown = self._caption(final) if output is Format.TEXT else Text(line.rstrip("\n"))
            terminal.stderr.print(shown, soft_wrap=True)
        else:
            print(line, end="", flush=True)

    def _caption(self, utterance: Utterance) -> Text:
        time, name, words = text_columns(utterance)
        return Text.assemble(
            (time, "dim"),
            (name, f"bold {self._colours[utterance.speaker.id]}"),
            (words, "" if utterance.is_final else "dim italic"),
        )
