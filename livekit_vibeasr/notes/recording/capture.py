"""Connects a source and its room to a recorder, and keeps the room told of what is recorded."""

import asyncio
import logging
import time
from typing import Any

from livekit import rtc
from livekit.agents import AgentSession
from livekit.agents.tts import TTS

from ...core.transcript import Speaker
from ...room.listener import RoomListener
from ..store.folder import MeetingFolder
from . import notice as notices
from .agent_tap import AgentTap
from .attributes import KeptAttributes
from .callers import CallerAliases
from .chat import ChatTap, Pause
from .outages import OutageTap
from .recorder import Recorder
from .returning import Consent, Reopened
from .stops import StopTap
from .tap import ListenerTap, Tap
from .user_tap import UserTap, user_of
from .writer import DiskWriter, Saving

logger = logging.getLogger(__name__)


class Capture:
    """A `NoteTaker`'s recorder, taps and notice. The arguments are described there.

    Attributes:
        pause: It can be held before `start`.
        outages: Set while a room is being recorded.
    """

    def __init__(
        self,
        source: RoomListener | AgentSession[Any],
        *,
        session: AgentSession[Any] | None,
        agent: Speaker,
        tts: TTS[Any] | None,
        notice: str,
        chat: bool | None,
        attributes: KeptAttributes,
    ) -> None:
        self.pause = Pause(self._on_pause)
        self.outages: OutageTap | None = None
        self._source = source
        self._session = source if isinstance(source, AgentSession) else session
        self._agent, self._tts = agent, tts
        self._notice_text = notice
        self._wants_chat = chat
        self._attributes = attributes
        self._saving: Saving = "all"
        self._recorder: Recorder | None = None
        self._taps: list[Tap] = []
        self._chat: ChatTap | None = None
        self._notice: notices.Notice | None = None
        self._stopping = asyncio.Lock()

    @property
    def paused(self) -> bool:
        return bool(self.pause.holders)

    def start(
        self,
        meeting: MeetingFolder,
        room: rtc.Room | None,
        reopened: Reopened | None,
        consent: Consent,
    ) -> None:
        """Begin to record. `consent` is what the room asked of an earlier bot."""
        self._recorder = self._new_recorder(meeting, room, reopened)
        self.obey(consent)
        self._attach(self._recorder, room)

    def refuse(self, room: rtc.Room) -> None:
        """Tell the room that nothing can be saved, instead of starting."""
        self._notice = notices.Notice(room, self._tts, notices.NOT_SAVED)

    def add_message(self, identity: str, text: str) -> None:
        if self._chat:
            self._chat.add_message(identity, text)

    async def stop(self) -> None:
        async with self._stopping:
            taps, notice, recorder = self._taps, self._notice, self._recorder
            self._taps, self._notice, self._chat, self.outages = [], None, None, None
            try:
                await asyncio.gather(*(each.aclose() for each in (*taps, notice) if each))
            finally:
                self._recorder = None
                if recorder:
                    await recorder.aclose()

    def consent(self) -> Consent | None:
        if self._recorder is None:
            return None
        return Consent(opted_out=frozenset(self._recorder.opt_outs), paused_by=self.pause.holders)

    def obey(self, consent: Consent) -> None:
        if self._recorder:
            self._recorder.keep_out(consent.opted_out)
            for identity in consent.paused_by:
                self.pause.hold(identity)

    def _new_recorder(
        self, meeting: MeetingFolder, room: rtc.Room | None, reopened: Reopened | None
    ) -> Recorder:
        listener = self._source if isinstance(self._source, RoomListener) else None
        salt, now_s = meeting.header.caller_salt, reopened.now_s if reopened else 0.0
        alias = CallerAliases(room, salt) if room and salt else None
        origin_s = time.monotonic() - now_s

        def clock() -> float | None:
            if listener:
                return listener.now_s if room or self._session else None
            return time.monotonic() - origin_s

        if listener and room and reopened:
            listener.continue_meeting(now_s, reopened.callers, alias or str)
        resume_at = (reopened.next_take, reopened.hole.start_s) if reopened else ()
        writer = DiskWriter(meeting, self._on_saving, *resume_at)
        opt_outs, late_s = (listener.opt_outs, listener.late_s) if listener else (None, None)
        recorder = Recorder(writer, clock, alias, opt_outs, self._attributes, late_s)
        if reopened:
            recorder.take_over(reopened.owed, reopened.journal.names)
        return recorder

    def _attach(self, recorder: Recorder, room: rtc.Room | None) -> None:
        source = self._source
        if self.paused:
            recorder.set_paused(self.pause.holders)
        if isinstance(source, RoomListener):
            self._taps.append(ListenerTap(source, recorder))
        else:
            self._taps.append(UserTap(source, room, recorder))
        if self._session:
            self._taps.append(AgentTap(self._session, self._agent, recorder, self._addressee))
        if room or self._session:
            self._taps.append(stops := StopTap(recorder))
            if room and isinstance(source, RoomListener):
                stops.follow_tracks(source, room)
        if room is None:
            return
        notice = notices.Notice(room, self._tts, self._state_text, recorder.opt_outs.__contains__)
        chat = ChatTap(room, recorder, self.pause, notice)
        unheard = source.unheard if isinstance(source, RoomListener) else dict
        self.outages = OutageTap(room, recorder, unheard, notice.report_unheard)
        self._taps += chat, self.outages
        self._notice, self._chat = notice, chat
        if self._read_chat(chat) and self._notice_text == notices.RECORDING:
            notice.commands = notices.COMMANDS

    def _addressee(self) -> str | None:
        if isinstance(self._source, RoomListener) and self._source.requester:
            speaker = self._source.requester()
            return speaker.identity if speaker else None
        return user_of(self._session) if self._session else None

    def _read_chat(self, chat: ChatTap) -> bool:
        """Have the chat's messages come to the tap, and return whether they will."""
        if self._wants_chat is False:
            return False
        if isinstance(self._source, RoomListener) and self._source.chat_readers is not None:
            self._source.chat_readers.append(self.add_message)
            return True
        if self._session and not self._wants_chat:
            return False
        if not (listening := chat.listen()):
            logger.warning("Other code reads the chat: pass it to `add_message`, with chat=False")
        return listening

    @property
    def _state_text(self) -> str:
        trouble = {"text": notices.NO_SOUND, "nothing": notices.NOT_SAVED}
        return notices.PAUSED if self.paused else trouble.get(self._saving, self._notice_text)

    def _on_pause(self, was_paused: bool) -> None:
        if self._recorder:
            self._recorder.set_paused(self.pause.holders)
        if self._notice and was_paused != self.paused:
            self._notice.announce(self._state_text)

    def _on_saving(self, saving: Saving) -> None:
        self._saving = saving
        if self._notice and not self.paused:
            self._notice.announce(self._state_text)
