from typing import NamedTuple

import pytest

from livekit_vibeasr.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def error(self):
        """The line with which a command failed."""
        assert self.status != 0
        assert "Traceback" not in self.err
        assert self.err.count("vibeasr: ") == 1
        last = self.err.splitlines()[-1]
        assert last.startswith("vibeasr: ")
        return last


@pytest.fixture
def vibeasr(capfd):
    """Run the command in this process."""

    def run(*args):
        capfd.readouterr()
        return Outcome(main([str(arg) for arg in args]), *capfd.readouterr())

    return run
