"""Which model server a command uses."""

from contextlib import AbstractContextManager, nullcontext

from ..private import private_server


def server_for(
    url: str | None, model: str | None, *, offline: bool
) -> AbstractContextManager[None]:
    """Check `--url` and `--model` now. Any private server starts only on entry."""
    if url and model:
        raise ValueError("a server has its own model: give --url or --model, not both")
    if url:
        return nullcontext()
    return private_server(model, offline_model=None if offline else "none")
