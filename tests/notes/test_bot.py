"""The bot's settings. test_workers.py runs it as a worker."""

import json
import re
import runpy

import pytest

from agents import notetaker
from tests.support.programs import ROOT


@pytest.mark.parametrize(
    ("sent", "complaint"),
    [
        ({"agenda": ["Launch", "Budget"]}, "agenda"),
        ({"keyterms": "Kubernetes"}, "keyterms"),
        ({"language": 7}, "language"),
    ],
)
async def test_a_mistake_in_a_dispatch_does_not_cost_the_meeting(
    server, tmp_path, monkeypatch, caplog, sent, complaint
):
    monkeypatch.setenv("VIBEASR_URL", server.url)
    monkeypatch.setenv("NOTETAKER_DIRECTORY", str(tmp_path))

    _, taker = notetaker.prepare(notetaker.read_request(json.dumps(sent)))
    await taker.start()
    minutes = await taker.write_minutes()

    assert (minutes.status, minutes.metadata) == ("final", sent)
    assert complaint in caplog.text


@pytest.mark.parametrize(
    ("directory", "complaint"),
    [("ftp://host/meetings", "in a directory"), (f"{__file__}/meetings", "cannot be written")],
)
def test_the_worker_refuses_a_directory_that_it_cannot_write(monkeypatch, directory, complaint):
    monkeypatch.setenv("NOTETAKER_DIRECTORY", directory)
    monkeypatch.setattr("livekit_vibeasr.private_server", lambda: pytest.fail("it started"))

    with pytest.raises(SystemExit, match=complaint):
        runpy.run_path(notetaker.__file__, run_name="__main__")


async def test_a_server_that_is_imported_refuses_it_too_before_it_registers(monkeypatch):
    monkeypatch.setenv("NOTETAKER_DIRECTORY", f"{__file__}/meetings")

    with pytest.raises(ValueError, match="cannot be written"):
        await notetaker.server.run()


def test_compose_and_systemd_wait_for_as_long_as_a_worker_drains():
    compose = (ROOT / "docker/compose.yaml").read_text().partition("\n  notetaker:")[2]
    unit = (ROOT / "docker/notetaker.service").read_text()

    hours = re.findall(r"^ *(?:stop_grace_period: |TimeoutStopSec=)(\d+)h$", compose + unit, re.M)

    assert [int(each) * 3600 for each in hours] == [notetaker.server._drain_timeout] * 2
    assert "\nKillMode=mixed\n" in unit
