"""A note-taker that emails each meeting's recap to the people who were in it.

    export SMTP_HOST=mail.example.com MAIL_FROM=notes@example.com
    python -m livekit.agents start examples/email_recap.py

It joins only the rooms that ask for "recap". Give each person's token the attribute "email", and
not the right to change attributes, or they could send the recap anywhere. SMTP_PORT is 587 by
default, and SMTP_USER and SMTP_PASSWORD sign in. For notes, give the `NoteTaker` an `llm=`.
"""

import asyncio
import logging
import os
import re
import smtplib
import ssl
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from pathlib import Path

from livekit.agents import JobContext

import livekit_vibeasr as vibeasr

ADDRESS = re.compile(r"[\w.+'-]+@[\w-]+(?:\.[\w-]+)+", re.ASCII)

logger = logging.getLogger("recap")


def new_taker() -> vibeasr.NoteTaker:
    return vibeasr.NoteTaker(vibeasr.RoomListener(), attributes=["email"], on_minutes=email_recap)


server = vibeasr.NoteTakerServer(new_taker, host="127.0.0.1")


@server.rtc_session(agent_name="recap")
async def entrypoint(ctx: JobContext) -> None:
    await new_taker().start(ctx)


async def email_recap(minutes: vibeasr.Minutes, folder: Path) -> None:
    """If this raises, it is called again later. It is also called for each correction."""
    given = {person.attributes.get("email", "").strip() for person in minutes.attendees} - {""}
    addresses = sorted(filter(ADDRESS.fullmatch, given))
    if len(addresses) < len(given):
        logger.warning("Attributes that are not email addresses: %d", len(given) - len(addresses))
    if minutes.status == "final" and addresses:
        await asyncio.to_thread(send, compose(minutes, folder), addresses)


def compose(minutes: vibeasr.Minutes, folder: Path) -> EmailMessage:
    rows = [f"{minutes.title}, {minutes.started_at:%Y-%m-%d %H:%M %z}"]
    for heading, items in (
        ("Overview", minutes.summary),
        ("Decisions", minutes.decisions),
        ("Action items", minutes.action_items),
        ("Open questions", minutes.open_questions),
    ):
        rows += ["", heading] if items else []
        for item in items:
            details = ", ".join(filter(None, (item.owner, item.due)))
            rows.append(f"- {item.text} ({details})" if details else f"- {item.text}")
    message = EmailMessage()
    revision = f" (revision {minutes.revision})" if minutes.revision > 1 else ""
    message["Subject"] = f"Recap: {minutes.title}{revision}"
    message["From"] = os.environ["MAIL_FROM"]
    message["To"] = "undisclosed-recipients:;"  # Guests do not learn each other's addresses.
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain=message["From"].addresses[0].domain)
    message.set_content("\n".join([*rows, "", "The attached page has the whole transcript."]))
    page = (folder / "minutes.html").read_text("utf-8")
    message.add_attachment(page, subtype="html", filename="minutes.html", cte="base64")
    return message


def send(message: EmailMessage, addresses: list[str]) -> None:
    host = os.environ["SMTP_HOST"]
    with smtplib.SMTP(host, int(os.environ.get("SMTP_PORT", 587)), timeout=60) as smtp:
        if host not in ("localhost", "127.0.0.1"):
            smtp.starttls(context=ssl.create_default_context())
        if user := os.environ.get("SMTP_USER"):
            smtp.login(user, os.environ["SMTP_PASSWORD"])
        refused = smtp.send_message(message, to_addrs=addresses)
    if refused:  # Raising would send it again to all the others.
        logger.warning("The mail server refused %d of the addresses", len(refused))
