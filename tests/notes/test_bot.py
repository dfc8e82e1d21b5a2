"""The bot's settings. test_workers.py runs it as a worker."""

import json
import runpy

import pytest

from agents import notetaker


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
