"""`vibeasr eval`: a server's accuracy on labelled audio."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from ..evaluation.modes import Mode
from ..private import server_for
from . import terminal
from .options import Model, Url

if TYPE_CHECKING:
    from ..evaluation.report import Report
    from ..evaluation.sessions import Session


def evaluate(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="Audio, with a reference.json (SegLST) or *.stm.")
    ],
    url: Url = None,
    model: Model = None,
    modes: Annotated[str, Option(metavar="A,B", help="The modes to compare.")] = ",".join(Mode),
    language: Annotated[
        str | None, Option(help="Of segments that name none. By default, scored as English.")
    ] = None,
    keyterms_file: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="Names and jargon, one a line.")
    ] = None,
    output: Annotated[
        Path | None,
        Option(metavar="DIR", file_okay=False, help="Write scores.json and the transcripts here."),
    ] = None,
) -> None:
    """Score a server on labelled audio: WER, cpWER, tcpWER and DER, in each mode."""
    chosen = _parse_modes(modes)
    server = server_for(url, model, offline=Mode.OFFLINE in chosen)
    from ..evaluation.reference import read_keyterms
    from ..evaluation.runner import EvalRunner
    from ..evaluation.sessions import find_sessions
    from ..stt import STT

    keyterms = read_keyterms(keyterms_file) if keyterms_file else []
    STT(url=url, keyterms=keyterms)  # A bad option should not wait for a model to load.
    try:
        from ..evaluation.report import Report
    except ModuleNotFoundError as error:
        raise ValueError(
            f"scoring needs {error.name}: install the `eval` extra, livekit-vibeasr[eval]"
        ) from error
    sessions = find_sessions(folder, language)
    if output:
        output.mkdir(parents=True, exist_ok=True)
    with server:
        report = Report(asyncio.run(EvalRunner.of_server(url, keyterms)), chosen)
        asyncio.run(_hear(sessions, report))
    print(report.text(), flush=True)
    if output:
        report.save(output)
    if failures := report.failures():
        raise ValueError(f"the scores are incomplete. {failures[0]}")


def _parse_modes(text: str) -> list[Mode]:
    names = set(text.lower().replace(",", " ").split())
    if not names or not names <= set(Mode):
        raise BadParameter(f"choose from {','.join(Mode)}", param_hint="--modes")
    return [mode for mode in Mode if mode in names]


async def _hear(sessions: Sequence["Session"], report: "Report") -> None:
    from ..notes import taker

    if unknown := {code for each in sessions for code in report.runner.unknown_languages(each)}:
        terminal.say(f"Leaving out what the model lacks: {', '.join(sorted(unknown))}", "yellow")
    # The note-taker's advice on resuming is about a folder that is temporary here.
    with terminal.muting(taker.logger), terminal.progress() as progress:
        task = progress.add_task("Listening", total=sum(each.duration_s for each in sessions))
        for session in sessions:
            report.add(session, await report.runner.hear(session, report.modes))
            progress.advance(task, session.duration_s)
