"""Finishes meetings, for `vibeasr minutes`."""

import asyncio
import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from livekit.agents.llm import LLM

from ..client.servers import Endpoint, configured_url
from ..notes.finisher import Finisher, deliver, rename
from ..notes.minutes import Minutes
from ..notes.minutes.summary import context_size
from ..notes.retention import expire_all
from ..notes.store.folder import MeetingBusy, MeetingError, MeetingFolder, find_meetings
from ..notes.webhook import Webhook
from ..private import server_for
from ..stt import STT
from . import terminal


class Unfinished(ValueError):
    """A meeting's minutes are not final, or lack part of their summary."""


@dataclass
class MinutesCommand:
    """The command's options, and the private server that it starts once a pass needs one."""

    url: str | None
    model: str | None
    offline_url: str | None
    llm_url: str | None
    llm_model: str | None
    llm_context: int | None
    language: str | None
    style: str | None
    webhook_url: str | None
    _servers: contextlib.ExitStack = field(default_factory=contextlib.ExitStack, init=False)
    _serving: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        """Check the settings now, so that a bad one is refused before a model loads."""
        context_size(self.llm_context)
        self._webhook = Webhook.at(self.webhook_url) if self.webhook_url else None
        self._offline = Endpoint.offline(self.offline_url)
        self._api_key = None
        if self._offline and not (self.url or self.model or configured_url()):
            self.url, self._api_key = self.offline_url, self._offline.api_key
        self._server = server_for(self.url, self.model, offline=not self._offline)
        STT(url=self.url)

    def one(self, folder: Path, names: Mapping[str, str]) -> None:
        with self._servers, MeetingFolder.open(folder) as meeting:
            if names:
                rename(meeting, names)
            self._finish(meeting, summarize=not (names and meeting.read_state().finished_at))

    def pending(self, root: Path) -> None:
        """One meeting's failure does not hold up the next."""
        if not root.is_dir():
            raise ValueError(f"{root} is not a folder")
        folders, num_failed = find_meetings(root), 0
        with self._servers:
            for folder in folders:
                try:
                    with MeetingFolder.open(folder) as meeting:
                        state = meeting.read_state()
                        is_owed = not state.finished_at or (state.notes_owed and self.llm_url)
                        if is_owed or (state.undelivered and self._webhook):
                            self._finish(meeting, summarize=bool(is_owed))
                except MeetingBusy:
                    terminal.say(f"Passing over {folder}, which is in use", "dim")
                except (MeetingError, Unfinished, OSError) as error:
                    num_failed += 1
                    terminal.say(f"{folder}: {error}", "yellow")
        expire_all(folders)
        if num_failed:
            raise Unfinished(f"{num_failed} of {len(folders)} meetings could not be finished")

    def _finish(self, meeting: MeetingFolder, *, summarize: bool) -> None:
        changes = {"minutes_language": self.language, "minutes_style": self.style}
        meeting.header = meeting.header.model_copy(update={k: v for k, v in changes.items() if v})
        llm = self._llm() if summarize else None
        if not (self._serving or meeting.read_final()):
            self._servers.enter_context(self._server)
            self._serving = True
        minutes = asyncio.run(self._write(meeting, llm))
        print(meeting.path / "minutes.md", flush=True)
        check_final(minutes)
        if llm and (reason := minutes.notes_failure):
            raise Unfinished(f"the transcript is final, but the summary is incomplete: {reason}")

    async def _write(self, meeting: MeetingFolder, llm: LLM[Any] | None) -> Minutes:
        state = meeting.read_state()
        is_owed = state.undelivered or not state.finished_at
        async with llm or contextlib.nullcontext():
            stt = STT(url=self.url, api_key=self._api_key)
            finisher = Finisher(stt, self._offline, llm, self.llm_context)
            minutes = await finisher.finish(meeting, for_webhook=bool(self._webhook) and is_owed)
        if self._webhook and (is_owed or (state.notes_owed and not minutes.notes_failure)):
            await deliver(meeting, minutes, self._webhook)
        return minutes

    def _llm(self) -> LLM[Any] | None:
        if not (self.llm_url and self.llm_model):
            return None
        from ..notes.minutes.endpoint import openai_llm

        return openai_llm(self.llm_url, self.llm_model, os.environ.get("VIBEASR_LLM_API_KEY"))


def check_final(minutes: Minutes) -> None:
    if minutes.status != "final":
        raise Unfinished(f"the minutes are not final, and can be resumed: {minutes.failure}")
