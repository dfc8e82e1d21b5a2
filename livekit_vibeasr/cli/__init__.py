"""The `vibeasr` command.

Each subcommand is a module that imports torch and LiveKit only when it runs. It writes its results
on standard output, and fails by raising: `main` makes one line of any exception.
"""

import atexit
import contextlib
import io
import os
import sys
from collections.abc import Sequence

import typer

from . import (
    bench,
    decode,
    demo,
    download,
    evaluate,
    meetings,
    minutes,
    serve,
    terminal,
    transcribe,
    voices,
)

app = typer.Typer(add_completion=False, rich_markup_mode=None)
app.command()(demo.demo)
app.command()(transcribe.transcribe)
app.command()(minutes.minutes)
app.command()(minutes.export)
app.command()(serve.serve)
app.command("eval")(evaluate.evaluate)
app.command()(bench.bench)
app.command()(download.download)
app.command()(decode.decode)
app.add_typer(meetings.app, name="meetings")
app.add_typer(voices.app, name="voices")


@app.callback(invoke_without_command=True)
def _introduce(context: typer.Context) -> None:
    """Self-hosted, speaker-attributed speech-to-text for LiveKit agents."""
    if context.invoked_subcommand is None:
        print(context.get_help())


def main(args: Sequence[str] | None = None) -> int:
    """Return the exit status. Without `args`, this is the process's own command."""
    status = 1
    if args is None:
        atexit.register(lambda: _skip_teardown(status))  # The first to register runs last.
    status = _run(args)
    return status


def _skip_teardown(status: int) -> None:
    """LiveKit's native threads abort the process if they log while Python is being torn down."""
    if "livekit.rtc" in sys.modules:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os._exit(status)


def _run(args: Sequence[str] | None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # What JSON and subtitles must be in.
    with terminal.showing_logs():
        try:
            return app(args, prog_name="vibeasr", standalone_mode=False) or 0
        except Exception as error:
            terminal.say(f"vibeasr: {terminal.explain(error)}", style="red")
            return error.exit_code if isinstance(error, typer.TyperException) else 1
