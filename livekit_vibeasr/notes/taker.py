"""`NoteTaker`: records a meeting as it goes, and writes its minutes when it ends."""

import asyncio
import contextlib
import logging
import os
import secrets
import time
import weakref
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from livekit import rtc
from livekit.agents import AgentSession, JobContext
from livekit.agents.llm import LLM
from livekit.agents.tts import TTS
from pydantic import JsonValue

from ..client.servers import Endpoint
from ..core.transcript import EVERYONE, Gap, Speaker
from ..room.listener import RoomListener
from ..stt.plugin import STT
from .delivery import LOCAL_CALLBACK, OnMinutes, Receivers, Undelivered, name_of
from .dispatch.bot import Bot
from .finisher import Finisher
from .minutes import Minutes
from .pending import PendingPass, Unfinished, settle
from .recording import notice as notices
from .recording import outages
from .recording.attributes import KeptAttributes
from .recording.callers import without_number
from .recording.capture import Capture
from .recording.chat import APPLICATION
from .recording.returning import LATER_PART, Consent, go_on_with
from .recording.user_tap import stt_of
from .recovery import saved_minutes
from .store.folder import DISK_FULL, MeetingError, MeetingFolder, new_path
from .store.schema import AGENT_IDENTITY, Header
from .store.store import locate, open_store
from .store.threads import in_thread
from .webhook import Webhook

logger = logging.getLogger(__name__)

FULL_DISK_S = 60.0
"""A bot that finds the disk full leaves after this long, so that another tries again."""

_takers: "weakref.WeakKeyDictionary[JobContext, NoteTaker]" = weakref.WeakKeyDictionary()


async def write_minutes(ctx: JobContext) -> Minutes | None:
    """Leave the room, and write the minutes of the job's `NoteTaker`: live ones, then final.

    This suits a worker's `on_session_end`. It returns None, and logs why, if there are no minutes.
    """
    if (taker := _takers.get(ctx)) is None:
        logger.warning("There are no minutes to write: no NoteTaker was started in this job")
        return None
    is_over = await taker._end_job()
    await ctx.room.disconnect()
    try:
        if not is_over:
            await taker.aclose()
            return None
        return await taker.write_minutes()
    except OSError as error:
        logger.error("The minutes cannot be written in %s: %s", taker.folder, error.strerror)
        return None


async def _sid_of(room: rtc.Room | None) -> str | None:
    """LiveKit may send a new room's SID late, and the recording does not wait long for it."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(1.0):
            return await room.sid if room and room.isconnected() else None
    return None


class NoteTaker:
    """Records a room, or a one-to-one session. docs/note-taker.md describes it.

    Args:
        source: Whose audio and words to record. It is closed with the recording if a listener.
        directory: Where each meeting gets a new folder. By default, `meetings`.
        llm: Writes the notes. Without one, the minutes hold the transcript.
        context_tokens: The LLM's context. Defaults to `VIBEASR_LLM_CONTEXT`, or 8,192.
        tts: Says the notice aloud. Without one, phone callers are played a recorded notice.
        session: With a listener, an agent in the room whose own speech is recorded too.
        agent_name: What the minutes call that agent, or the source's.
        stt: The pass's server. By default the source's, if it is ours, or else `VIBEASR_URL`.
        offline_url: Another server, with the offline model. Defaults to `VIBEASR_OFFLINE_URL`.
        title: By default, the room's name.
        agenda: Context for the offline model and the LLM.
        language: What the LLM writes in. By default, the meeting's language.
        style: A further instruction for the LLM.
        metadata: Your own JSON, which comes back with the minutes.
        attributes: The names of the participant attributes that the minutes should carry.
        notice: What the room is told.
        chat: Read the room's chat, for commands and for the minutes. By default it does, unless
            a session reads the chat itself. A `Conversation` that has started passes it on.
        phone_numbers: Keep callers' numbers, which are in their identities and their rooms' names.
        on_minutes: Called with the minutes and their folder. It may be a coroutine function.
        webhook: A URL to which the minutes are posted.
        keep_audio_days: When a finished meeting's audio is removed. By default, never.
    """

    def __init__(
        self,
        source: RoomListener | AgentSession[Any],
        *,
        directory: str | os.PathLike[str] | None = None,
        llm: LLM[Any] | None = None,
        context_tokens: int | None = None,
        tts: TTS[Any] | None = None,
        session: AgentSession[Any] | None = None,
        agent_name: str = "Agent",
        stt: STT | None = None,
        offline_url: str | None = None,
        title: str | None = None,
        agenda: str = "",
        language: str | None = None,
        style: str | None = None,
        metadata: Mapping[str, JsonValue] | None = None,
        attributes: Iterable[str] = (),
        notice: str = notices.RECORDING,
        chat: bool | None = None,
        phone_numbers: bool = False,
        on_minutes: OnMinutes | None = None,
        webhook: str | None = None,
        keep_audio_days: float | None = None,
    ) -> None:
        if not isinstance(source, RoomListener | AgentSession):
            raise TypeError("a NoteTaker takes a vibeasr.RoomListener or an AgentSession")
        if not isinstance(llm, LLM | None) or not isinstance(tts, TTS | None):
            raise TypeError("llm= and tts= take a plugin's object, and not a model's name")
        self.folder: Path | None = None
        """The meeting's folder, once recording has started."""
        self._source = source
        self._store = open_store("meetings" if directory is None else directory)
        if directory is not None:  # The default is not used if `start` is given a folder.
            self._store.check()
        self._llm, self._stt = llm, stt
        self._context_tokens = context_tokens
        self._offline_url = offline_url
        self._receivers = Receivers(Webhook.at(webhook) if webhook else None, on_minutes)
        self._capture = Capture(
            source,
            session=session,
            agent=Speaker(AGENT_IDENTITY, agent_name),
            tts=tts,
            notice=notice,
            chat=chat,
            attributes=KeptAttributes(attributes, phone_numbers=phone_numbers),
        )
        self._header = Header(
            title=title or "",
            started_at=datetime.now().astimezone(),
            metadata=dict(metadata or {}),
            agenda=agenda,
            minutes_language=language,
            minutes_style=style,
            keep_audio_days=keep_audio_days,
            has_webhook=bool(webhook),
            on_minutes=name_of(on_minutes) if on_minutes else None,
            caller_salt=None if phone_numbers else secrets.token_hex(16),
        )
        self._finisher()  # A wrong URL is refused now, and not when the meeting is over.
        self._started = False
        self._bot: Bot | None = None
        self._in_store = False
        self._meeting: MeetingFolder | None = None
        self._minutes: Minutes | None = None
        self._finishing = asyncio.Lock()

    async def start(
        self,
        where: JobContext | rtc.Room | None = None,
        *,
        folder: Path | None = None,
        started_at: datetime | None = None,
    ) -> None:
        """Start recording, and start a listener that has not been.

        Args:
            where: The job or the connected room. Recordings that are played have neither.
            folder: The meeting's folder itself, new or empty, in place of one under `directory`.
            started_at: When a recording that is played was made, with a time zone.
        """
        job = where if isinstance(where, JobContext) else None
        if self._started or (job and job in _takers):
            raise RuntimeError("a NoteTaker records one meeting, and a job has one NoteTaker")
        self._started = True
        room = where.room if isinstance(where, JobContext) else where
        if room is None and isinstance(self._source, RoomListener):
            room = self._source.room
        if job:
            _takers[job] = self
            job.add_shutdown_callback(self.aclose)
            self._bot = Bot.of(job)
        if self._bot and not await self._bot.join():
            return
        try:
            room_name = job.job.room.name if job else room.name if room else ""
            room_sid = job.job.room.sid if job else await _sid_of(room)
            await self._record(room, room_name, room_sid, folder, started_at)
        except OSError as error:
            if error.errno not in DISK_FULL or room is None:
                raise
            logger.error("This meeting is not recorded: %s is full", self._store.location())
            self._capture.refuse(room)
            if job and self._bot:
                asyncio.get_running_loop().call_later(FULL_DISK_S, job.shutdown, "the disk is full")
        if self._bot:
            self._bot.watch(self._capture.consent, self._capture.obey)
        if where and isinstance(self._source, RoomListener):
            await self._source.start(where)

    @property
    def paused(self) -> bool:
        return self._capture.paused

    def pause(self) -> None:
        """Keep nothing until `resume` is called, whatever the chat says. Captions go on."""
        self._capture.pause.hold(APPLICATION)

    def resume(self) -> None:
        """End a pause, whoever began it."""
        self._capture.pause.clear()

    async def leave(self) -> None:
        """End a `NoteTakerServer`'s job for good. After `ctx.shutdown()`, another bot comes."""
        if self._bot is None:
            raise RuntimeError(
                "leave() is for a NoteTakerServer's job: call ctx.shutdown() instead"
            )
        await self._bot.leave()

    def pending_pass(self) -> PendingPass:
        """Return what finishes the directory's other meetings, with this note-taker's settings."""
        return PendingPass(self._store, self._finisher(), self._receivers, self._header.on_minutes)

    def add_message(self, identity: str, text: str) -> None:
        """Take a chat message, or a command such as "/optout", if your own code reads the chat."""
        self._capture.add_message(identity, text)

    async def stop(self) -> None:
        """End the recording, with the last words in it."""
        await self._capture.stop()

    async def write_minutes(self) -> Minutes | None:
        """Stop recording, then write and deliver the minutes. None if nothing was recorded.

        Raises:
            OSError: The minutes cannot be written.
        """
        async with self._finishing:
            try:
                await self.stop()
                if meeting := self._meeting:
                    await self._settle(meeting)
            finally:
                await self._release()
        if meeting and self._in_store and not self._bot:  # A bot's worker sees to the others.
            await self._settle_others()
        return self._minutes

    async def aclose(self) -> None:
        """Stop recording, and leave what is unfinished to `vibeasr minutes`."""
        await self.stop()
        if not self._finishing.locked():
            await self._release()

    async def _end_job(self) -> bool:
        """Stop recording, and return whether the meeting is over. If not, a bot will come back."""
        ending = await self._bot.ending() if self._bot else "over"
        if self._bot and (tap := self._capture.outages):
            if ending == "over" and tap.awaits_people:
                ending = "interrupted"
            if ending != "over":
                tap.end_early(outages.REMOVED if ending == "dismissed" else outages.LEFT)
        await self.stop()
        return ending != "interrupted"

    async def _release(self) -> None:
        meeting, self._meeting = self._meeting, None
        if meeting:
            try:
                await in_thread(meeting.close)
            except (MeetingError, OSError) as error:
                logger.error("%s is not up to date: %s", meeting.location, error)
            if not (self._minutes and self._minutes.status == "final"):
                cause = f" ({self._minutes.failure})" if self._minutes else ""
                logger.warning(
                    "The minutes are not final%s: %sfinish them with `vibeasr minutes %s`",
                    cause,
                    "a worker will go on with them, or " if self._bot else "",
                    meeting.location,
                )

    async def _record(
        self,
        room: rtc.Room | None,
        room_name: str,
        room_sid: str | None,
        folder: Path | None,
        started_at: datetime | None,
    ) -> None:
        source, options = self._source, self._finisher().stt.options
        # The final pass must spell as the live text does, even if it has an STT of its own.
        heard_by = source.stt if isinstance(source, RoomListener) else stt_of(source)
        live = heard_by.options if isinstance(heard_by, STT) else options
        rewriter = (live if live.replacements or live.numerals else options).rewriter
        origin = source.started_at if isinstance(source, RoomListener) else time.time()
        if self._header.caller_salt:
            room_name = without_number(room_name)
        header = self._header.model_copy(
            update={
                "title": self._header.title or room_name or "Meeting",
                "room_name": room_name or None,
                "room_sid": room_sid or None,
                "bot": self._bot and self._bot.agent_name,
                "started_at": started_at or datetime.fromtimestamp(origin).astimezone(),
                "language": rewriter.language if rewriter.numerals else options.opening.language,
                "keyterms": options.keyterms,
                "replace": dict(rewriter.replacements),
                "numerals": rewriter.numerals,
            }
        )
        reopened, is_later_part = None, False
        if self._bot and room and not folder:
            is_fresh = not (isinstance(source, RoomListener) and source.room)
            reopened, consent = await go_on_with(
                self._store,
                header,
                room.remote_participants,
                may_reopen=is_fresh,
                is_expected=self._bot.is_later_part,
            )
            is_later_part = not reopened and (self._bot.is_later_part or consent is not None)
            self._bot.consent |= consent or Consent()
        if is_later_part:
            header = header.model_copy(update={"title": f"{header.title} (later part)"})
        self._in_store = folder is None
        meeting = reopened.meeting if reopened else await self._create(header, folder)
        self._meeting, self.folder = meeting, meeting.path
        logger.info("Recording in %s", meeting.location)
        self._capture.start(meeting, room, reopened, self._bot.consent if self._bot else Consent())
        if (tap := self._capture.outages) and reopened:
            # In the same room, whoever is missing has left. In a new one, LiveKit has restarted.
            is_same_room = meeting.header.room_sid == room_sid
            tap.begin_in(reopened.hole, () if is_same_room else reopened.expected)
        elif tap and is_later_part:
            tap.begin_in(Gap(EVERYONE, 0.0, 0.0, "", LATER_PART), ())

    async def _create(self, header: Header, folder: Path | None) -> MeetingFolder:
        name = new_path(Path(), header.title, header.started_at).name
        store, key = locate(folder) if folder else (self._store, name)
        self._meeting = meeting = await in_thread(store.create, key, header)
        self.folder = meeting.path
        if self._receivers.webhook:
            await in_thread(meeting.update_state, undelivered=True)
        await in_thread(meeting.reserve_space)
        return meeting

    def _finisher(self) -> Finisher:
        source = self._source
        heard_by = source.stt if isinstance(source, RoomListener) else stt_of(source)
        if heard_by and heard_by.provider == "vibeasr" and not isinstance(heard_by, STT):
            raise TypeError("a Conversation hears a room: use NoteTaker(listener, session=session)")
        stt = self._stt or (heard_by if isinstance(heard_by, STT) else STT(language=None))
        offline = Endpoint.offline(self._offline_url, stt.options.endpoint)
        return Finisher(stt, offline, self._llm, self._context_tokens)

    async def _settle(self, meeting: MeetingFolder) -> None:
        try:
            await settle(meeting, self._finisher(), self._receivers)
        except Undelivered as error:
            logger.error("%s: %s stays pending", error, meeting.location)
        except Unfinished:
            pass  # The minutes say what they lack.
        self._minutes = await in_thread(saved_minutes, meeting)

    async def _settle_others(self) -> None:
        """Remove the directory's old audio, and repeat the calls of `on_minutes` that are owed."""
        name = self._header.on_minutes
        receivers = Receivers(None, None if name == LOCAL_CALLBACK else self._receivers.on_minutes)
        try:
            await PendingPass(self._store, None, receivers, name).run()
        except (MeetingError, OSError) as error:
            logger.warning("The other meetings were not checked for what they owe: %s", error)
