"""A note-taker bot. It captions a room, records it, and writes its minutes once it has emptied.

    python agents/notetaker.py start

It joins the rooms that dispatch "notetaker", and those that match NOTETAKER_ROOMS.
docs/note-taker.md has its settings.
"""

import asyncio
import json
import logging
import os
import sys
from typing import Any

from livekit import rtc
from livekit.agents import AutoSubscribe, JobContext, cli
from livekit.agents.llm import LLM
from pydantic import BaseModel

import livekit_vibeasr as vibeasr
from livekit_vibeasr import openai_llm

logger = logging.getLogger("notetaker")

KEEP_DAYS = float(days) if (days := os.environ.get("NOTETAKER_KEEP_DAYS")) else None
WAIT_FOR_FIRST_S = 600.0
WAIT_WHEN_EMPTY_S = float(os.environ.get("NOTETAKER_LEAVE_AFTER_S", 15))
"""Long enough for someone to reload their page, or for the bot to reconnect."""


class Settings(BaseModel, hide_input_in_errors=True):
    """What the bot reads from a dispatch's metadata."""

    title: str | None = None
    agenda: str | None = None
    keyterms: list[str] | None = None
    language: str | None = None
    minutes_language: str | None = None
    minutes_style: str | None = None


server = vibeasr.NoteTakerServer(
    lambda: build(Settings(), {})[1],
    rooms=os.environ.get("NOTETAKER_ROOMS", ""),
    host=os.environ.get("NOTETAKER_HEALTH_HOST", "127.0.0.1"),
    port=int(os.environ.get("NOTETAKER_HEALTH_PORT", 8081)),
)


@server.rtc_session(agent_name="notetaker")
async def entrypoint(ctx: JobContext) -> None:
    listener, taker = prepare(read_request(ctx.job.metadata))
    await ctx.connect(auto_subscribe=AutoSubscribe.AUDIO_ONLY, encryption=encryption())
    await taker.start(ctx)
    leave_when_empty(ctx, listener)


def prepare(request: dict[str, Any]) -> tuple[vibeasr.RoomListener, vibeasr.NoteTaker]:
    """A meeting cannot be held again, so a mistake in its dispatch does not stop the recording."""
    try:
        return build(Settings.model_validate(request), request)
    except ValueError as error:
        logger.error("The dispatch's settings are ignored: %s", error)
        return build(Settings(), request)


def build(
    settings: Settings, metadata: dict[str, Any]
) -> tuple[vibeasr.RoomListener, vibeasr.NoteTaker]:
    stt = vibeasr.STT(language=settings.language, keyterms=settings.keyterms or ())
    listener = vibeasr.RoomListener(stt)
    return listener, vibeasr.NoteTaker(
        listener,
        directory=os.environ.get("NOTETAKER_DIRECTORY", "meetings"),
        llm=summarizer(),
        title=settings.title,
        agenda=settings.agenda or "",
        language=settings.minutes_language,
        style=settings.minutes_style,
        metadata=metadata,
        attributes=os.environ.get("NOTETAKER_ATTRIBUTES", "").replace(",", " ").split(),
        phone_numbers=os.environ.get("NOTETAKER_PHONE_NUMBERS", "").lower() in ("1", "true"),
        webhook=os.environ.get("VIBEASR_WEBHOOK_URL"),
        keep_audio_days=KEEP_DAYS,
    )


def summarizer() -> LLM[Any] | None:
    """Any LiveKit LLM will do here. Without one, the minutes hold only the transcript."""
    url, model, key = (
        os.environ.get(f"VIBEASR_LLM_{name}") for name in ("URL", "MODEL", "API_KEY")
    )
    return openai_llm(url, model or "", key) if url else None


def read_request(metadata: str) -> dict[str, Any]:
    """A dispatch's metadata is a JSON object of settings, and of anything else that is yours."""
    try:
        request = json.loads(metadata or "{}", parse_constant=str)
    except ValueError:
        request = None
    return request if isinstance(request, dict) else {"dispatch": metadata}


def encryption() -> rtc.E2EEOptions | None:
    """The key is not in the dispatch, because the LiveKit server could read it there."""
    key = os.environ.get("NOTETAKER_E2EE_KEY")
    return rtc.E2EEOptions(rtc.KeyProviderOptions(shared_key=key.encode())) if key else None


def leave_when_empty(ctx: JobContext, listener: vibeasr.RoomListener) -> None:
    """Other agents do not count, so two bots never keep each other in a room."""
    loop = asyncio.get_running_loop()

    def leave() -> None:
        if not listener.speakers:
            ctx.shutdown("the room is empty")

    timer = loop.call_later(WAIT_FOR_FIRST_S, leave)

    @listener.on("left")
    def wait_again() -> None:
        nonlocal timer
        timer.cancel()
        timer = loop.call_later(WAIT_WHEN_EMPTY_S, leave)


if __name__ == "__main__":
    try:
        build(Settings(), {})  # A wrong setting stops the worker now, and not each meeting later.
    except ValueError as error:
        sys.exit(str(error))
    with vibeasr.private_server():
        cli.run_app(server)
