"""Tells the room that it is being recorded: in the chat, and aloud."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from livekit import rtc
from livekit.agents import tts
from livekit.agents.utils import aio

from ...core.audio import SAMPLE_RATE
from ...media import read_audio
from ...room.participants import is_caller

logger = logging.getLogger(__name__)

CHAT_TOPIC = "lk.chat"

RECORDING = "This meeting is being recorded and transcribed, to write its minutes."
COMMANDS = "The chat is kept too. Send /optout to be left out, or /pause to pause it for everyone."
PAUSED = "Recording is paused."
STILL_PAUSED = "Recording stays paused until whoever paused it resumes it, or has left."
OPTED_OUT = "You have opted out: what you say or type is not recorded. Send /optin to undo that."
OPTED_IN = "You have opted in: what you say or type is recorded, except during a pause."
NO_SOUND = "The sound of this meeting cannot be saved for now. It is still being transcribed."
NOT_SAVED = (
    "Nothing of this meeting can be saved for now, because the note-taker's disk is failing."
)
UNHEARD = "Someone in this meeting cannot be recorded, because {}."

SPEAK_AFTER_S = 1.0
"""People who arrive together hear one notice, and have subscribed to it by then."""

_CLIPS = Path(__file__).with_name("notices")
_CALL_STATUS = "sip.callStatus"


class Notice:
    """Everyone is told of a change, and whoever joins is told how things stand.

    It is said aloud if there is a `voice`. Without one, a recorded notice is played while there
    is a phone caller in the room, since they have no chat.

    Args:
        has_opted_out: Whether to remind someone who joins that they have.

    Attributes:
        commands: What the chat is told after the text, while all is being recorded.
    """

    def __init__(
        self,
        room: rtc.Room,
        voice: tts.TTS[Any] | None,
        text: str,
        has_opted_out: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self.commands = ""
        self._room = room
        self._voice = voice
        self._text = text
        self._has_opted_out = has_opted_out
        self._reported: set[str] = set()
        self._unspoken = asyncio.Event()
        self._tasks = aio.TaskSet()
        # Unlike on `participant_connected`, the newcomer can now receive messages.
        room.on("participant_active", self._welcome)
        room.on("participant_attributes_changed", self._on_attributes)
        self._spawn(self._begin)

    def announce(self, text: str) -> None:
        self._text = text
        self._tell_state([])

    def tell(self, identity: str, text: str) -> None:
        self._send(text, [identity])

    def report_unheard(self, identity: str, reason: str) -> None:
        """The room is told of each reason once, and after that only the person concerned."""
        self._send(UNHEARD.format(reason), [identity] if reason in self._reported else [])
        self._reported.add(reason)

    async def aclose(self) -> None:
        self._room.off("participant_active", self._welcome)
        self._room.off("participant_attributes_changed", self._on_attributes)
        await aio.cancel_and_wait(*self._tasks.tasks)

    def _welcome(self, participant: rtc.RemoteParticipant) -> None:
        if participant.kind != rtc.ParticipantKind.PARTICIPANT_KIND_AGENT:
            self._tell_state([participant.identity])
            if self._has_opted_out(participant.identity):
                self.tell(participant.identity, OPTED_OUT)

    def _on_attributes(self, changed: dict[str, str]) -> None:
        """Someone who is dialled joins the room while their phone is still ringing."""
        if changed.get(_CALL_STATUS) == "active":
            self._unspoken.set()

    def _tell_state(self, identities: list[str]) -> None:
        is_plain = self._text in (PAUSED, NO_SOUND, NOT_SAVED) or not self.commands
        self._send(self._text if is_plain else f"{self._text} {self.commands}", identities)
        for identity, participant in self._room.remote_participants.items():
            if (self._voice or is_caller(participant)) and identity in (identities or [identity]):
                self._unspoken.set()

    def _send(self, text: str, identities: list[str]) -> None:
        if self._room.isconnected() and self._room.remote_participants:
            send = self._room.local_participant.send_text
            self._spawn(lambda: send(text, topic=CHAT_TOPIC, destination_identities=identities))

    def _spawn(self, tell: Callable[[], Awaitable[object]]) -> None:
        self._tasks.create_task(_logging_failure(tell))

    async def _begin(self) -> None:
        """Poll until a session has connected the room, which has no event for that."""
        while not self._room.isconnected():
            await asyncio.sleep(0.05)
        self._tell_state([])
        voice = self._voice
        if not voice:
            await self._unspoken.wait()  # A room with no caller needs no track.
        audio_format = (voice.sample_rate, voice.num_channels) if voice else (SAMPLE_RATE, 1)
        source = rtc.AudioSource(*audio_format)
        try:
            track = rtc.LocalAudioTrack.create_audio_track("recording-notice", source)
            await self._room.local_participant.publish_track(track)
            while await self._unspoken.wait():
                await asyncio.sleep(SPEAK_AFTER_S)
                self._unspoken.clear()
                await _logging_failure(lambda: self._speak(source))
        finally:
            await source.aclose()

    async def _speak(self, source: rtc.AudioSource) -> None:
        if self._voice:
            async with self._voice.synthesize(self._text) as stream:
                async for audio in stream:
                    await source.capture_frame(audio.frame)
        else:
            clip = _CLIPS / ("paused.opus" if self._text == PAUSED else "recording.opus")
            for pcm in await asyncio.to_thread(lambda: list(read_audio(clip))):
                await source.capture_frame(rtc.AudioFrame(pcm.tobytes(), SAMPLE_RATE, 1, len(pcm)))
        await source.wait_for_playout()


async def _logging_failure(tell: Callable[[], Awaitable[object]]) -> None:
    try:
        await tell()
    except Exception as error:
        logger.error("The room could not be told about the recording: %r", error)
