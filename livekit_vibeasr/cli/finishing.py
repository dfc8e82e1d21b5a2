"""Finishes meetings for `vibeasr minutes`, and sends what `vibeasr meetings` has changed."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from livekit.agents.llm import LLM

from ..client import retry
from ..client.servers import Endpoint, configured_url
from ..notes.delivery import Receivers
from ..notes.finisher import Finisher
from ..notes.meetings.fixing import fix
from ..notes.minutes import Minutes
from ..notes.minutes.summary import context_size
from ..notes.pending import PendingPass, Unfinished, settle
from ..notes.store.folder import MeetingBusy, MeetingError, MeetingFolder
from ..notes.store.store import locate, open_store
from ..notes.webhook import Webhook
from ..private import server_for
from ..stt import STT
from . import terminal


def send_corrections(locations: Iterable[str], webhook: Webhook | None) -> None:
    """Post minutes that were just changed. If that fails, the change stands and they stay owed."""
    receivers = Receivers(webhook)
    for location in locations:
        store, key = locate(location)
        try:
            with store.open(key) as meeting:
                asyncio.run(receivers.deliver(meeting, retry.ONCE))
                _say_what_is_owed(meeting)
        except (OSError, MeetingError) as error:
            terminal.say(f"{location} is changed, but was not sent again: {error}", "yellow")


def _say_what_is_owed(meeting: MeetingFolder) -> None:
    """Name the receivers that a command could not reach."""
    state = meeting.read_state()
    if state.undelivered:
        terminal.say(f"A webhook is owed {meeting.location}: `vibeasr minutes --webhook` posts it")
    if state.on_minutes_owed:
        terminal.say(f"on_minutes is owed {meeting.location}: see `vibeasr.deliver_minutes`")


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
    llm: LLM[Any] | None = field(default=None, init=False)
    _servers: contextlib.ExitStack = field(default_factory=contextlib.ExitStack, init=False)
    _serving: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        """Check the settings now, so that a bad one is refused before a model loads."""
        context_size(self.llm_context)
        self._receivers = Receivers(Webhook.at(self.webhook_url) if self.webhook_url else None)
        self._offline = Endpoint.offline(self.offline_url)
        self._api_key = None
        if self._offline and not (self.url or self.model or configured_url()):
            self.url, self._api_key = self.offline_url, self._offline.api_key
        self._server = server_for(self.url, self.model, offline=not self._offline)
        STT(url=self.url)

    def one(self, location: str, names: Mapping[str, str]) -> None:
        store, key = locate(location)
        with self._servers, store.open(key) as meeting:
            if names:
                fix(meeting, rename=names)
            is_only_renamed = names and meeting.read_state().finished_at
            self._run(settle(meeting, self, self._receivers), summarize=not is_only_renamed)
            _say_what_is_owed(meeting)

    def pending(self, root: str) -> None:
        """One meeting's failure does not hold up the next."""
        failed = []

        def report(location: str, error: Exception) -> None:
            if isinstance(error, MeetingBusy):
                terminal.say(f"Passing over {location}, which is in use", "dim")
            else:
                failed.append(location)
                terminal.say(f"{location}: {error}", "yellow")

        work = PendingPass(open_store(root), self, self._receivers, at_once=True, on_failure=report)
        with self._servers:
            self._run(work.run(), summarize=True)
        if failed:
            raise Unfinished(f"{len(failed)} of the meetings could not be finished")

    async def finish(self, meeting: MeetingFolder, *, for_webhook: bool = False) -> Minutes:
        changes = {"minutes_language": self.language, "minutes_style": self.style}
        meeting.header = meeting.header.model_copy(update={k: v for k, v in changes.items() if v})
        if not (self._serving or meeting.read_final()):
            self._servers.enter_context(self._server)
            self._serving = True
        stt = STT(url=self.url, api_key=self._api_key)
        finisher = Finisher(stt, self._offline, self.llm, self.llm_context)
        minutes = await finisher.finish(meeting, for_webhook=for_webhook)
        print(f"{meeting.location}/minutes.md", flush=True)
        return minutes

    def _run(self, work: Awaitable[None], *, summarize: bool) -> None:
        if summarize and self.llm_url and self.llm_model:
            from ..notes.minutes.endpoint import openai_llm

            key = os.environ.get("VIBEASR_LLM_API_KEY")
            self.llm = openai_llm(self.llm_url, self.llm_model, key)

        async def run() -> None:
            async with self.llm or contextlib.nullcontext():
                await work

        asyncio.run(run())
