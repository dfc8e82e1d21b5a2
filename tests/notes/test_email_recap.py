"""examples/email_recap.py, against a real mail server on loopback."""

import email
import email.policy
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller
from livekit.agents.testing import fake_job_context

import livekit_vibeasr as vibeasr
from examples import email_recap
from tests.notes.support import journal_of, peek
from tests.support.rooms import open_stage
from tests.support.serving import free_port, until


@pytest.fixture
def mail(monkeypatch):
    """A mail server that takes nothing while `is_down`, and knows nobody called "gone"."""

    class Handler(SimpleNamespace):
        async def handle_RCPT(self, server, session, envelope, address, options):
            if self.is_down or address.startswith("gone@"):
                return "451 Try later" if self.is_down else "550 No such user"
            envelope.rcpt_tos.append(address)
            return "250 OK"

        async def handle_DATA(self, server, session, envelope):
            message = email.message_from_bytes(envelope.content, policy=email.policy.default)
            self.received.append((envelope.rcpt_tos, message))
            return "250 OK"

    handler, port = Handler(is_down=False, received=[]), free_port()
    controller = Controller(
        handler, "127.0.0.1", port, server_hostname="localhost", ready_timeout=60
    )
    settings = {"SMTP_HOST": "127.0.0.1", "SMTP_PORT": port, "MAIL_FROM": "notes@example.com"}
    for name, value in (settings | {"SMTP_USER": ""}).items():
        monkeypatch.setenv(name, str(value))
    controller.start()
    yield handler
    controller.stop()


async def test_attendees_get_the_recap_once_the_server_is_back_and_then_its_correction(
    server, mail, tmp_path, monkeypatch, command
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VIBEASR_URL", server.url)
    mail.is_down = True
    addresses = {
        "ana": "ana@example.com",
        "ben": " ben@example.com",
        "cy": "gone@example.com",
        "dee": "dee@example.com, other@example.com",
        "eve": "",
    }
    async with open_stage() as stage:
        stage.room.name = "Réunion"
        ana, *_ = [
            await stage.join(who, who.title(), attributes={"email": address}, source=None)
            for who, address in addresses.items()
        ]
        with fake_job_context(room=stage.room) as ctx:
            await email_recap.entrypoint(ctx)
            [folder] = tmp_path.glob("meetings/*")
            await until(lambda: journal_of(folder).names)
            await ana.type("/action Ben to rerun the load test")
            await until(lambda: journal_of(folder).chat)
            await vibeasr.write_minutes(ctx)
    assert not mail.received
    mail.is_down = False

    worker = email_recap.new_taker().pending_pass()
    peek(folder).update_state(retry_at=None)
    await worker.run()
    await command("minutes", folder, "--rename", "Ben=Benjamin")
    for _ in range(2):
        await worker.run()

    (to_first, first), (to_second, second) = mail.received
    assert to_first == to_second == ["ana@example.com", "ben@example.com"]
    assert [first["Subject"], second["Subject"]] == [
        "Recap: Réunion",
        "Recap: Réunion (revision 2)",
    ]
    assert "- Ben to rerun the load test (Ben)" in first.get_body(["plain"]).get_content()
    assert "(Benjamin)" in second.get_body(["plain"]).get_content()
    [page] = second.iter_attachments()
    assert page.get_content().splitlines() == (folder / "minutes.html").read_text().splitlines()
    assert "ben@" not in first.as_string()
