"""Everything that is not a result: messages, logs and progress, on standard error."""

import contextlib
import logging
import signal
from collections.abc import Iterator

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from ..core.exports import one_line
from ..engines.base import ModelError

stderr = Console(stderr=True, markup=False, emoji=False, highlight=False)


def say(message: str, style: str | None = None) -> None:
    stderr.print(one_line(message), style=style, soft_wrap=True)


def explain(error: BaseException) -> str:
    """The product's own errors name their cause. Any other needs its type to make sense."""
    if isinstance(error, typer.TyperException):
        return one_line(error.format_message())
    if isinstance(error, ModelError | ValueError | OSError):
        return one_line(str(error))
    return one_line(f"{type(error).__name__}: {error}")


def progress() -> Progress:
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    return Progress(
        *columns,
        console=stderr,
        transient=True,
        redirect_stdout=False,
        disable=not stderr.is_terminal,
    )


@contextlib.contextmanager
def showing_logs() -> Iterator[None]:
    """Show this package's news and everyone's warnings, a line each."""
    root, package = logging.getLogger(), logging.getLogger("livekit_vibeasr")
    handlers, level = root.handlers, package.level
    root.handlers = [_Lines()]
    package.setLevel(logging.INFO)
    try:
        yield
    finally:
        root.handlers = handlers
        package.setLevel(level)


@contextlib.contextmanager
def muting(logger: logging.Logger) -> Iterator[None]:
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = False


@contextlib.contextmanager
def ending_on_ctrl_c() -> Iterator[None]:
    """For downloads, whose threads would make a KeyboardInterrupt wait until they are done."""
    previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = (
            f" ({explain(record.exc_info[1])})" if record.exc_info and record.exc_info[1] else ""
        )
        say(record.getMessage() + cause, "yellow" if record.levelno > logging.INFO else "dim")
