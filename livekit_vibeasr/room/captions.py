"""Publishes utterances as LiveKit transcriptions, each under its own speaker and track."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace

from livekit import rtc

from ..core.transcript import Utterance
from .subscription import Subscription

logger = logging.getLogger(__name__)

TOPIC = "lk.transcription"
SEND_TIMEOUT_S = 5.0


async def publish_captions(
    room: rtc.Room, utterances: Subscription, allows: Callable[[Utterance], bool] = lambda _: True
) -> None:
    """One sender keeps the revisions in order. A caption that fails is not worth a retry."""
    failing, unfinished = False, set[str]()
    async for utterance in utterances:
        if not allows(utterance):
            if utterance.id not in unfinished:
                continue
            utterance = replace(utterance, text="")  # This withdraws what has been shown of it.
        if utterance.text and not utterance.is_final:
            unfinished.add(utterance.id)
        else:
            unfinished.discard(utterance.id)
        try:
            if room.isconnected():
                async with asyncio.timeout(SEND_TIMEOUT_S):
                    await _publish(room.local_participant, utterance)
            failing = False
        except Exception as error:
            if not failing:
                logger.warning("Captions cannot be published (%s)", type(error).__name__)
            failing = True


async def _publish(sender: rtc.LocalParticipant, utterance: Utterance) -> None:
    speaker, text = utterance.speaker, utterance.text
    # The server lets only agents send under another identity, and a shared microphone has one.
    if text and (speaker.voice or sender.kind != rtc.ParticipantKind.PARTICIPANT_KIND_AGENT):
        text = f"{speaker.name}: {text}"
    final = utterance.is_final or not text
    writer = await sender.stream_text(
        topic=TOPIC,
        sender_identity=speaker.identity,
        attributes={
            "lk.segment_id": utterance.id,
            "lk.transcribed_track_id": utterance.track_id,
            "lk.transcription_final": "true" if final else "false",
            # Someone who joins after the speaker has left has no other way to know it.
            "vibeasr.speaker_name": speaker.name,
        },
    )
    await writer.write(text)
    await writer.aclose()
    # Clients from before text streams read this packet, and newer ones ignore it. LiveKit's
    # native SDK aborts its process on one whose track id is not a server's.
    if utterance.track_id.startswith("TR_"):
        segment = rtc.TranscriptionSegment(utterance.id, text, 0, 0, "", final)
        await sender.publish_transcription(
            rtc.Transcription(speaker.identity, utterance.track_id, [segment])
        )
