"""Gives the session one turn at a time, and only when it is free to answer."""

import asyncio
import contextlib
import logging
from dataclasses import replace
from typing import Any

from livekit.agents import AgentSession, UserInputTranscribedEvent

from ..room.listener import RoomListener
from .facade import FloorSTT
from .floor.floor import MAX_WAIT_S, Floor
from .floor.policy import Decision, Ruling, Turn
from .floor.turns import Draft
from .hearing import Hearing
from .history import History
from .language.words import split
from .lines import Lines
from .owners import Owners
from .replies import Replies
from .settings import check_agent
from .tasks import Tasks

logger = logging.getLogger(__name__)

_TAKE_UP_S = 10.0


class Driver:
    def __init__(
        self,
        session: AgentSession[Any],
        listener: RoomListener,
        *,
        floor: Floor,
        hearing: Hearing,
        facade: FloorSTT,
        lines: Lines,
        owners: Owners,
        history: History,
    ) -> None:
        self._session = session
        self._listener = listener
        self._floor = floor
        self._hearing = hearing
        self._facade = facade
        self._lines = lines
        self._owners = owners
        self._history = history
        self._replies = Replies(
            session, self._on_session, lambda a: check_agent(session, facade, a)
        )
        self._wake = asyncio.Event()
        self._taken_up = asyncio.Event()
        self._tasks = Tasks()
        self._delivering = False
        self._delivery_stopped = False
        session.on("user_input_transcribed", self._on_transcript)
        hearing.on("ruling", self._on_ruling)
        hearing.on("left", self._on_left)
        hearing.on("changed", self._wake.set)

    def start(self) -> None:
        self._tasks.start(self._run())

    async def aclose(self) -> None:
        await self._tasks.aclose()
        # The session may go on, and would wait for ever on a pause or on half a turn.
        self._replies.give_way(False)
        self._facade.withdraw()

    def stop_reply(self) -> None:
        """Stop what is being said, and the reply to a turn that the session is just taking in."""
        self._replies.stop()
        self._delivery_stopped = self._delivering
        self._wake.set()

    async def _run(self) -> None:
        if self._listener.room:
            await self._session.room_io.wait_for_ready()
            # Otherwise everyone's words are captioned again, as the first participant's.
            self._session.room_io.unset_participant()
        while True:
            self._wake.clear()
            now_s = self._listener.now_s
            try:
                await self._step()
            except Exception:  # The next turn still gets its chance.
                logger.exception("A turn could not be given to the session")
            waits = [turn.end_s + MAX_WAIT_S for turn in self._floor.waiting]
            next_s = min(
                (t for t in waits + self._hearing.turns.deadlines() if t > now_s), default=None
            )
            timeout_s = None if next_s is None else min(next_s - self._listener.now_s, MAX_WAIT_S)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await self._wake.wait()

    async def _step(self) -> None:
        self._follow_session()
        self._hearing.finish_turns()
        if self._delivery_stopped:
            self._replies.stop(only_answers=True)
        requests = self._requests_in_progress()
        self._replies.give_way(any(self._interrupts(*request) for request in requests))
        # While someone is answered, their prompt stays as it was: no one else's words steer it.
        if not (self._floor.answering or self._replies.handing_off):
            await self._history.update(self._session.current_agent)
        drafts = [draft for draft, _ in requests]
        unfinished = [draft.turn for draft in drafts]
        if self._delivering or self._replies.active or self._replies.handing_off:
            self._preview(None)
        elif request := self._floor.next_request(unfinished, self._listener.now_s):
            self._floor.begin_answer(request)
            self._deliver(request)
        else:
            if self._session.user_state == "listening":
                self._session.reset_away_timer()  # Set from here, it fires in nobody's turn.
            self._preview(drafts[0] if drafts else None)

    def _follow_session(self) -> None:
        floor, now_s, active = self._floor, self._listener.now_s, self._replies.active
        owner = self._owners.of(active[0]) if active else None
        if not (self._delivering and owner is None) and owner != floor.answering:
            floor.agent_finished(now_s)
            floor.answering = owner
        floor.agent_works(self._delivering or bool(active), now_s)
        allowed = self._session.options.interruption["enabled"]
        floor.interruptible = all(r.allow_interruptions for r in active) if active else allowed
        floor.agent_said = self._replies.text
        if self._session.agent_state != "speaking":
            floor.agent_falls_silent(now_s)
            return
        floor.agent_speaks(now_s)
        if self._replies.audio:
            floor.echo.speaking(floor.agent_said, now_s)

    def _requests_in_progress(self) -> list[tuple[Draft, Decision]]:
        drafts = self._hearing.turns.drafts(self._listener.now_s)
        considered = ((draft, self._hearing.consider(draft.turn)) for draft in drafts)
        return [(draft, decision) for draft, decision in considered if decision.answers]

    def _interrupts(self, draft: Draft, decision: Decision) -> bool:
        min_words = self._session.options.interruption["min_words"]
        if decision.action != "interrupt" or len(split(draft.turn.text)) < min_words:
            return False
        # The newest word proves nothing yet: "Nova" may go on "said so".
        settled = replace(draft.turn, text=draft.turn.text.rpartition(" ")[0])
        return draft.paused or bool(settled.text and self._hearing.consider(settled).answers)

    def _preview(self, draft: Draft | None) -> None:
        self._withdraw_unless(draft.turn if draft else None)
        if draft:
            self._owners.offer(draft.turn.speaker)
            whole = draft.likely_whole and not self._floor.waiting
            self._facade.preview(draft.turn, self._lines.request(draft.turn), likely_whole=whole)

    def _withdraw_unless(self, turn: Turn | None) -> None:
        shown = self._facade.previewing
        if shown and not (turn and not turn.typed and turn.speaker.id == shown.speaker.id):
            self._facade.withdraw()
            if not (self._replies.active or self._replies.handing_off):
                self._session.interrupt()  # Nothing is playing: this ends a preemptive reply.

    def _deliver(self, turn: Turn) -> None:
        self._withdraw_unless(turn)
        line = self._lines.request(turn)
        if turn.typed:
            self._owners.run_as(turn.speaker, lambda: self._session.generate_reply(user_input=line))
            return
        self._delivering = True
        self._taken_up.clear()
        self._owners.offer(turn.speaker)
        self._facade.commit(turn, line)
        self._tasks.start(self._see_through()).add_done_callback(self._on_delivered)

    async def _see_through(self) -> None:
        """The hook may take long, or decline to reply, so only idleness shows the turn is over."""
        try:
            await asyncio.wait_for(self._taken_up.wait(), _TAKE_UP_S)
        except TimeoutError:
            logger.warning("The session did not take up a turn: does an stt_node drop it?")
        # The session raises if it closes meanwhile.
        await asyncio.gather(self._session.wait_for_idle(), return_exceptions=True)

    def _on_delivered(self, _: object) -> None:
        self._delivering = self._delivery_stopped = False
        self._on_session()

    def _on_session(self) -> None:
        self._follow_session()
        self._wake.set()

    def _on_transcript(self, event: UserInputTranscribedEvent) -> None:
        if event.is_final:
            self._taken_up.set()

    def _on_ruling(self, ruling: Ruling) -> None:
        if ruling.decision.action == "interrupt":
            self.stop_reply()
        elif ruling.decision.action in ("listen", "unsure"):
            self._session.history.insert(self._history.add(self._lines.overheard(ruling.turn)))

    def _on_left(self, identity: str) -> None:
        if self._floor.answering and self._floor.answering.identity == identity:
            self.stop_reply()
