"""Gives the session one request at a time, and only when it is free to answer."""

import asyncio
import contextlib
import logging
from dataclasses import replace
from typing import Any

from livekit.agents import AgentSession, UserInputTranscribedEvent
from livekit.agents.utils import aio, log_exceptions

from ..core.endpointing import may_resume
from ..core.text import tokenize
from ..room.listener import RoomListener
from .floor.floor import MAX_WAIT_S, AgentStatus, Floor
from .floor.policy import Decision, Ruling, Turn
from .floor.turns import PartialTurn
from .floor_stt import FloorSTT
from .memory.memory import MeetingMemory
from .recall import RequestRecall
from .replies import ReplyTracker
from .router import TurnRouter

logger = logging.getLogger(__name__)

_RECEIPT_TIMEOUT_S = 10.0


class TurnDispatcher:
    """Keeps a session in step with the floor, in a loop that runs `_step` after every event.

    It tells the floor what the agent is doing, and pauses or stops a reply that is interrupted.
    When the agent is free it delivers the next request, or else previews one still being spoken.
    """

    def __init__(
        self,
        session: AgentSession[Any],
        listener: RoomListener,
        floor: Floor,
        router: TurnRouter,
        floor_stt: FloorSTT,
        memory: MeetingMemory,
    ) -> None:
        self._session = session
        self._listener = listener
        self._floor = floor
        self._router = router
        self._stt = floor_stt
        self._memory = memory
        self.replies = ReplyTracker(session, floor_stt, self._on_session_changed)
        self._recall = RequestRecall(session, floor, memory)
        self._wake = asyncio.Event()
        self._received = asyncio.Event()
        self._tasks = aio.TaskSet()
        self._delivering = False  # From a spoken request's delivery until the session is idle.
        self._delivery_stopped = False
        session.on("user_input_transcribed", self._on_transcript)
        router.on("ruling", self._on_ruling)
        router.on("left", self._on_left)
        router.on("changed", self._wake.set)

    def start(self) -> None:
        self._tasks.create_task(self._run())

    async def aclose(self) -> None:
        await aio.cancel_and_wait(*self._tasks.tasks)
        # The session may outlive us, and would wait for ever on a paused reply or half a turn.
        self.replies.set_paused(False)
        self._stt.withdraw()

    def stop_reply(self, *, only_answers: bool = False) -> None:
        """Stop what is being said, and any reply still to come from the request being delivered."""
        self.replies.stop(only_answers=only_answers)
        self._delivery_stopped = self._delivering
        self._wake.set()

    @log_exceptions(logger=logger)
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
            deadlines = self._floor.deadlines() + self._router.turns.deadlines()
            next_s = min((at_s for at_s in deadlines if at_s > now_s), default=None)
            timeout_s = None if next_s is None else min(next_s - self._listener.now_s, MAX_WAIT_S)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await self._wake.wait()

    async def _step(self) -> None:
        self._report_agent_status()
        self._router.route_finished_turns()
        if self._delivery_stopped:
            self.replies.stop(only_answers=True)
        partials = self._router.turns.in_progress(self._listener.now_s)
        considered = ((each, self._router.consider(each.turn)) for each in partials)
        requests = [(each, decision) for each, decision in considered if decision.answers]
        being_spoken = [each.turn for each, _ in requests]
        self._recall_if_resumed(being_spoken)
        self.replies.set_paused(any(self._interrupts(*request) for request in requests))
        # Overheard words are held back during an answer, so that they cannot steer its tools.
        if not (self._floor.answering or self.replies.handing_off):
            await self._memory.update(self._session.current_agent)
        await self._recall.forget_recalled()
        being_spoken += filter(self._router.may_go_on, self._floor.waiting)
        if self._delivering or self.replies.busy:
            self._withdraw_preview_unless(None)
        elif request := self._floor.next_request(being_spoken, self._listener.now_s):
            self._floor.answer_began(request)
            self._deliver(request)
        else:
            if self._session.user_state == "listening":
                # A timer inherits the requester of the task that sets it, and this task has none.
                # So a reply to the "away" event does not act for whoever spoke last.
                self._session.reset_away_timer()
            self._memory.summarise(self._session.current_agent)
            self._preview(requests[0][0] if requests else None)

    def _recall_if_resumed(self, being_spoken: list[Turn]) -> None:
        if (request := self._recall.unanswered) is None:
            return
        own = (turn for turn in being_spoken if turn.speaker.id == request.speaker.id)
        resumed = any(may_resume(request.end_s, turn.start_s) for turn in own)
        if resumed or self._router.may_go_on(request):
            self._recall.recall()
            # What a hook says by itself goes on, since nothing would say it again.
            self.stop_reply(only_answers=True)

    def _report_agent_status(self) -> None:
        active = self.replies.active
        requester = self.replies.requester(active[0]) if active else None
        enabled = self._session.options.interruption["enabled"]
        status = AgentStatus(
            answering=requester or (self._floor.answering if self._delivering else None),
            working=self._delivering or bool(active),
            speaking=self._session.agent_state == "speaking",
            audible=self.replies.audio is not None,
            interruptible=all(each.allow_interruptions for each in active) if active else enabled,
            text=self.replies.text,
        )
        self._floor.agent_changed(status, self._listener.now_s)

    def _interrupts(self, partial: PartialTurn, decision: Decision) -> bool:
        min_words = self._session.options.interruption["min_words"]
        if decision.action != "interrupt" or len(tokenize(partial.turn.text)) < min_words:
            return False
        # In mid-speech the last word does not count, since "Nova" may become "Nova said so".
        stable = replace(partial.turn, text=partial.turn.text.rpartition(" ")[0])
        return partial.paused or bool(stable.text and self._router.consider(stable).answers)

    def _preview(self, partial: PartialTurn | None) -> None:
        self._withdraw_preview_unless(partial.turn if partial else None)
        if partial:
            self.replies.expect(partial.turn.speaker)
            line = self._router.formatter.request(partial.turn)
            preflight = partial.likely_whole and not self._floor.waiting
            self._stt.preview(partial.turn, line, preflight=preflight)

    def _withdraw_preview_unless(self, turn: Turn | None) -> None:
        """Withdraw the preview, unless `turn` is more of the same person's speech."""
        shown = self._stt.previewing
        if shown and not (turn and not turn.typed and turn.speaker.id == shown.speaker.id):
            self._stt.withdraw()
            if not self.replies.busy:
                self._session.interrupt()  # Nothing is playing: this ends a preemptive reply.

    def _deliver(self, turn: Turn) -> None:
        self._withdraw_preview_unless(turn)
        line = self._router.formatter.request(turn)
        if turn.typed:
            self.replies.reply_to_text(turn.speaker, line)
            return
        self._delivering = True
        self._recall.delivered(turn)
        self._received.clear()
        self.replies.expect(turn.speaker)
        self._stt.commit(turn, line)
        self._tasks.create_task(self._wait_until_handled()).add_done_callback(self._on_handled)

    @log_exceptions(logger=logger)
    async def _wait_until_handled(self) -> None:
        """Wait until the session is idle, since `on_user_turn_completed` may decline to reply."""
        try:
            await asyncio.wait_for(self._received.wait(), _RECEIPT_TIMEOUT_S)
        except TimeoutError:
            logger.warning("The session did not take up a turn: does an stt_node drop it?")
        # The session raises if it closes meanwhile.
        await asyncio.gather(self._session.wait_for_idle(), return_exceptions=True)

    def _on_handled(self, _: object) -> None:
        self._delivering = self._delivery_stopped = False
        self._recall.handled()
        self._on_session_changed()

    def _on_session_changed(self) -> None:
        self._report_agent_status()
        self._wake.set()

    def _on_transcript(self, event: UserInputTranscribedEvent) -> None:
        if event.is_final:
            self._received.set()

    def _on_ruling(self, ruling: Ruling) -> None:
        if ruling.decision.action == "interrupt":
            self._recall_if_resumed([ruling.turn])
            self.stop_reply()
        elif ruling.decision.action in ("listen", "unsure"):
            self._memory.overhear(ruling.turn)

    def _on_left(self, identity: str) -> None:
        if self._floor.answering and self._floor.answering.identity == identity:
            self.stop_reply()
