"""Tells the room that it is being recorded."""

import asyncio
import logging
from collections.abc import Awaitable
from typing import Any

from livekit import rtc
from livekit.agents import tts
from livekit.agents.utils import aio

logger = logging.getLogger(__name__)

CHAT_TOPIC = "lk.chat"

RECORDING = "This meeting is being recorded and transcribed, to write its minutes."
PAUSED = "Recording is paused."
FAILING = "The sound of this meeting cannot be saved for now. It is still being transcribed."

SPEAK_AFTER_S = 1.0
"""People who arrive together hear one notice, and have subscribed to it by then."""


class Notice:
    """Everyone is told of a change, and whoever joins is told how things stand."""

    def __init__(self, room: rtc.Room, voice: tts.TTS[Any] | None, text: str) -> None:
        self._room = room
        self._text = text
        self._unspoken = asyncio.Event()
        self._tasks = aio.TaskSet()
        # Unlike on `participant_connected`, the newcomer can now receive messages.
        room.on("participant_active", self._welcome)
        self._spawn(self._begin(voice))

    def announce(self, text: str) -> None:
        self._text = text
        self._tell([])

    async def aclose(self) -> None:
        self._room.off("participant_active", self._welcome)
        await aio.cancel_and_wait(*self._tasks.tasks)

    def _welcome(self, participant: rtc.RemoteParticipant) -> None:
        if participant.kind != rtc.ParticipantKind.PARTICIPANT_KIND_AGENT:
            self._tell([participant.identity])

    def _tell(self, identities: list[str]) -> None:
        if self._room.isconnected() and self._room.remote_participants:
            self._unspoken.set()
            send = self._room.local_participant.send_text
            self._spawn(send(self._text, topic=CHAT_TOPIC, destination_identities=identities))

    def _spawn(self, telling: Awaitable[object]) -> None:
        self._tasks.create_task(_logging_failure(telling))

    async def _begin(self, voice: tts.TTS[Any] | None) -> None:
        """Poll until a session has connected the room, which has no event for that."""
        while not self._room.isconnected():
            await asyncio.sleep(0.05)
        self._tell([])
        if voice:
            await self._speak(voice)

    async def _speak(self, voice: tts.TTS[Any]) -> None:
        source = rtc.AudioSource(voice.sample_rate, voice.num_channels)
        try:
            track = rtc.LocalAudioTrack.create_audio_track("recording-notice", source)
            await self._room.local_participant.publish_track(track)
            while await self._unspoken.wait():
                await asyncio.sleep(SPEAK_AFTER_S)
                self._unspoken.clear()
                await _logging_failure(_play(source, voice, self._text))
        finally:
            await source.aclose()


async def _play(source: rtc.AudioSource, voice: tts.TTS[Any], text: str) -> None:
    async with voice.synthesize(text) as stream:
        async for audio in stream:
            await source.capture_frame(audio.frame)
    await source.wait_for_playout()


async def _logging_failure(telling: Awaitable[object]) -> None:
    try:
        await telling
    except Exception as error:
        logger.error("The room could not be told about the recording: %r", error)
