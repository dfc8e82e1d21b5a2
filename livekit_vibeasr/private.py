"""A model server of a program's own, for when it has not been given one."""

import contextlib
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator, Mapping

from .client.servers import configured_url, private_environment
from .engines.base import ModelError

_STOP_TIMEOUT_S = 5.0


@contextlib.contextmanager
def private_server(
    model: str | None = None, *, offline_model: str | None = None, voice_model: str | None = None
) -> Iterator[None]:
    """Make sure that `VIBEASR_URL` names a model server, for this process and those it starts.

    If it is set already and no model is asked for, nothing happens. Otherwise this blocks until a
    new server is ready on loopback, behind a random `VIBEASR_API_KEY`. That server ends with the
    `with` block, or with this process, however it dies. Other servers still get the key that was
    set before.

    Args:
        model: A hub name or a folder. By default, the best model for this machine.
        offline_model: The model for whole recordings, or "none". By default, one that fits.
        voice_model: The voice encoder. By default `VIBEASR_VOICE_MODEL`, or else CAM++.

    Raises:
        ModelError: The server could not start.
    """
    models = {"--model": model, "--offline-model": offline_model, "--voice-model": voice_model}
    options = [f"{option}={name}" for option, name in models.items() if name]
    if configured_url() and not (model or voice_model) and offline_model in (None, "none"):
        yield
        return
    key = secrets.token_urlsafe()
    with _serving(options, key) as url, _environment(private_environment(url, key)):
        yield


def server_for(
    url: str | None, model: str | None, *, offline: bool, voice_model: str | None = None
) -> contextlib.AbstractContextManager[None]:
    """Check a command's `--url` and `--model` now. Any private server starts only on entry."""
    if url and (model or voice_model):
        option = "--model" if model else "--voice-model"
        raise ValueError(f"a server has its own model: give --url or {option}, not both")
    if url:
        return contextlib.nullcontext()
    return private_server(model, offline_model=None if offline else "none", voice_model=voice_model)


@contextlib.contextmanager
def _serving(options: list[str], api_key: str) -> Iterator[str]:
    """The other end of the two pipes is in cli/child.py."""
    with subprocess.Popen(
        # -P keeps the working folder's files from being imported.
        [sys.executable, "-P", "-m", f"{__package__}.cli.child", *options],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "VIBEASR_API_KEY": api_key},
        encoding="utf-8",
        # Ctrl-C must not reach the server, which the caller needs for its last words.
        start_new_session=True,
    ) as child:
        assert child.stdin and child.stdout
        try:
            reply = child.stdout.readline().strip()
            if not reply.startswith("ws://"):
                raise ModelError(reply or _explain_death(child.wait()))
            yield reply
        finally:
            # A line works even if a forked process holds the pipe open.
            with contextlib.suppress(OSError), child.stdin:
                child.stdin.write("\n")
            try:
                child.wait(_STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                child.kill()


def _explain_death(status: int) -> str:
    return (
        f"the model server ended with status {status} while it loaded: "
        "check that there is enough memory, or run `vibeasr serve` to see its log"
    )


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
