"""The `vibeasr` command.

Each subcommand is a module that imports torch and LiveKit only when it runs. It writes its results
on standard output, and fails by raising: `main` makes one line of any exception.
"""

import io
import sys
from collections.abc import Sequence

import typer

from . import decode, demo, download, minutes, serve, terminal, transcribe, voices

app = typer.Typer(add_completion=False, rich_markup_mode=None)
app.command()(demo.demo)
app.command()(transcribe.transcribe)
app.command()(minutes.minutes)
app.command()(serve.serve)
app.command()(download.download)
app.command()(decode.decode)
app.add_typer(voices.app, name="voices")


@app.callback(invoke_without_command=True)
def _introduce(context: typer.Context) -> None:
    """Self-hosted, speaker-attributed speech-to-text for LiveKit agents."""
    if context.invoked_subcommand is None:
        print(context.get_help())


def main(args: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # What JSON and subtitles must be in.
    with terminal.showing_logs():
        try:
            return app(args, prog_name="vibeasr", standalone_mode=False) or 0
        except Exception as error:
            terminal.say(f"vibeasr: {terminal.explain(error)}", style="red")
            return error.exit_code if isinstance(error, typer.TyperException) else 1
