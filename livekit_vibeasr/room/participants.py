"""Whom in a room to listen to, what to call them, and following them as they come and go.

Every room event leads to the same comparison of the room with what is being heard, so neither the
order of events nor a missed one matters.
"""

import asyncio
import logging
import math
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

from livekit import rtc
from livekit.agents.utils import aio

from ..client.options import MAX_SPEAKERS, is_speaker_count
from ..core.transcript import Speaker
from .reader import GRACE_S, TrackReader
from .synchronizer import Feed

logger = logging.getLogger(__name__)

LEAVE_GRACE_S = 0.5
"""A full reconnect disconnects every participant before the room says that it is reconnecting."""

SUBSCRIBED_S = 5.0
"""A track that has not arrived after this long is unheard: its publisher may be withholding it."""

_CHANGES: tuple[rtc.room.EventTypes, ...] = (
    "participant_connected",
    "participant_disconnected",
    "participant_name_changed",
    "participant_attributes_changed",
    "track_published",
    "track_unpublished",
    "track_subscribed",
    "track_unsubscribed",
)

NO_KEY = "their audio is end-to-end encrypted, and no key was given"
WRONG_KEY = "their audio is end-to-end encrypted, and the key that was given does not fit"
UNREADABLE = "their audio could not be received"

SHARED_MIC_ATTRIBUTE = "vibeasr.shared_mic"
NUM_SPEAKERS_ATTRIBUTE = "vibeasr.num_speakers"

DEFAULT_KINDS = (
    rtc.ParticipantKind.PARTICIPANT_KIND_STANDARD,
    rtc.ParticipantKind.PARTICIPANT_KIND_SIP,
    rtc.ParticipantKind.PARTICIPANT_KIND_CONNECTOR,
)

_AVATAR_ATTRIBUTE = "lk.publish_on_behalf"
# Bots often publish without naming a source.
_MICROPHONES = (rtc.TrackSource.SOURCE_MICROPHONE, rtc.TrackSource.SOURCE_UNKNOWN)
PHONE_NUMBER = re.compile(r"\d(?:[ ().-]*\d){6}")


def identities(names: Iterable[str]) -> frozenset[str]:
    if isinstance(names, str):
        raise TypeError(f"give a list of identities, such as [{names!r}]")
    return frozenset(names)


def is_caller(participant: rtc.Participant) -> bool:
    """Whether someone is on a phone, and so has no screen."""
    return participant.kind in (
        rtc.ParticipantKind.PARTICIPANT_KIND_SIP,
        rtc.ParticipantKind.PARTICIPANT_KIND_CONNECTOR,
    )


def _is_encrypted(publication: rtc.RemoteTrackPublication) -> bool:
    return publication.encryption_type != rtc.EncryptionType.NONE


def is_set(speaker: Speaker, attribute: str) -> bool:
    return speaker.attributes.get(attribute, "").strip().lower() in ("true", "1", "yes", "on")


def stated_speakers(speaker: Speaker) -> int | None:
    """Return the number of people that a participant says are on its microphone."""
    return _parse_count(
        speaker.identity, speaker.attributes.get(NUM_SPEAKERS_ATTRIBUTE, "").strip()
    )


@lru_cache(maxsize=256)  # A bad value is logged once.
def _parse_count(identity: str, text: str) -> int | None:
    if re.fullmatch("[0-9]{1,3}", text) and is_speaker_count(int(text)):
        return int(text)
    if text:
        logger.warning(
            "Ignoring %s of %r: it must be a whole number from 1 to %d",
            *(NUM_SPEAKERS_ATTRIBUTE, identity, MAX_SPEAKERS),
        )
    return None


@dataclass
class Roster:
    """A listener's choice of participants and tracks, and the names that it has given callers.

    Attributes:
        callers: Those names, each under the `caller_key` of its identity.
    """

    listen_to: frozenset[str] | None
    ignore: frozenset[str]
    shared_mics: frozenset[str]
    kinds: frozenset[int]
    screen_share: bool
    callers: dict[str, str] = field(default_factory=dict)
    caller_key: Callable[[str], str] = str

    def admits(self, participant: rtc.RemoteParticipant) -> bool:
        identity = participant.identity
        if identity in self.ignore:
            return False
        if self.listen_to is not None:
            return identity in self.listen_to
        is_avatar = _AVATAR_ATTRIBUTE in participant.attributes
        return participant.kind in self.kinds and not is_avatar

    def wants(self, publication: rtc.RemoteTrackPublication) -> bool:
        if publication.source == rtc.TrackSource.SOURCE_SCREENSHARE_AUDIO:
            return self.screen_share
        return publication.kind == rtc.TrackKind.KIND_AUDIO and publication.source in _MICROPHONES

    def why_skipped(
        self, participant: rtc.RemoteParticipant, publication: rtc.RemoteTrackPublication
    ) -> str | None:
        """Say why an audio track is not heard, unless the user's own lists leave it out."""
        identity = participant.identity
        if identity in self.ignore or (
            self.listen_to is not None and identity not in self.listen_to
        ):
            return None
        if _AVATAR_ATTRIBUTE in participant.attributes and not self.admits(participant):
            return "it is an agent's avatar: name it in listen_to= to hear it"
        if not self.admits(participant):
            kind = rtc.ParticipantKind.Name(participant.kind)
            return f"its participant's kind is {kind}: add that to kinds= to hear it"
        if self.wants(publication):
            return None
        if publication.source == rtc.TrackSource.SOURCE_SCREENSHARE_AUDIO:
            return "it is a shared screen's sound: set screen_share=True to hear it"
        return f"its source is {rtc.TrackSource.Name(publication.source)}, and not a microphone"

    def shares_microphone(self, speaker: Speaker) -> bool:
        is_marked = speaker.identity in self.shared_mics or is_set(speaker, SHARED_MIC_ATTRIBUTE)
        return is_marked or (stated_speakers(speaker) or 1) > 1

    def speaker(self, participant: rtc.RemoteParticipant) -> Speaker:
        """A name reaches captions, prompts and minutes, so a phone number is never one."""
        identity = participant.identity
        name = " ".join(participant.name.split()) or identity
        if is_caller(participant) and PHONE_NUMBER.search(name):
            key = self.caller_key(identity)
            name = self.callers.setdefault(key, f"Caller {len(self.callers) + 1}")
        return Speaker(identity, name, attributes=dict(participant.attributes))

    def is_spoken_name(self, speaker: Speaker) -> bool:
        """Whether the name is worth a keyterm, unlike `user_8f3a` or `Caller 2`."""
        return speaker.name not in self.callers.values() and (
            speaker.name != speaker.identity or speaker.name.replace(" ", "").isalpha()
        )


class Listener(Protocol):
    """What a `RoomWatcher` needs of a `RoomListener`."""

    def note_present(self, speaker: Speaker) -> None: ...
    def note_absent(self, identity: str) -> None: ...
    def add_track(self, speaker: Speaker, track_id: str) -> Feed: ...
    def add_reference(self) -> Feed: ...


@dataclass(frozen=True)
class _Reading:
    """A track being read. If it is not `heard`, it only serves to remove its echo from others."""

    reader: TrackReader
    feed: Feed
    heard: bool


class RoomWatcher:
    """Keeps a reader on each wanted track of a room, and tells the listener who is present."""

    def __init__(self, room: rtc.Room, roster: Roster, listener: Listener) -> None:
        self._room = room
        self._roster = roster
        self._listener = listener
        self._present: set[str] = set()
        self._leaving: dict[str, asyncio.TimerHandle] = {}
        self._readers: dict[rtc.Track, _Reading] = {}
        self._unreadable: set[rtc.Track] = set()
        self._skipped: set[str] = set()
        self._due_at: dict[str, float] = {}
        self._closing = aio.TaskSet()
        self._reconnecting = False
        self._handlers: dict[rtc.room.EventTypes, Callable[..., None]] = {
            **dict.fromkeys(_CHANGES, self.rescan),
            "track_muted": self._on_muted,
            "track_unmuted": self._on_unmuted,
            "track_subscription_failed": self._on_subscription_failed,
            "reconnecting": self._on_reconnecting,
            "reconnected": self._on_reconnected,
        }
        for event, handler in self._handlers.items():
            room.on(event, handler)

    def rescan(self) -> None:
        admitted = list(filter(self._roster.admits, self._room.remote_participants.values()))
        self._update_presence(admitted)
        self._log_skipped()
        wanted, due_at = set(), {}
        for participant in list(self._room.remote_participants.values()):
            heard = self._roster.admits(participant)
            for publication in filter(self._roster.wants, participant.track_publications.values()):
                if self._lacks_key(publication):
                    continue  # It would be decoded as noise, in which a model finds words.
                if (track := publication.track) is None:
                    if heard:
                        publication.set_subscribed(True)
                        due_at[publication.sid] = time.monotonic() + SUBSCRIBED_S
                    continue
                wanted.add(track)
                if track in self._readers and self._readers[track].heard != heard:
                    self._stop(track, 0.0)
                if not (track in self._readers or track in self._unreadable):
                    self._read(track, publication, participant if heard else None)
        self._unreadable &= wanted
        self._due_at = {sid: self._due_at.get(sid, at) for sid, at in due_at.items()}
        for gone in self._readers.keys() - wanted:
            self._stop(gone, 0.0 if self._is_published(gone) else GRACE_S)

    def unheard(self) -> dict[str, str]:
        """Return who has a microphone that should be heard and cannot be, and why."""
        reasons = {}
        for participant in filter(self._roster.admits, self._room.remote_participants.values()):
            identity = participant.identity
            for publication in filter(self._roster.wants, participant.track_publications.values()):
                track = publication.track
                if self._lacks_key(publication):
                    reasons[identity] = NO_KEY
                elif track in self._readers and self._readers[track].reader.buffer.undecrypted:
                    reasons[identity] = WRONG_KEY
                elif track in self._unreadable or self._is_overdue(publication):
                    reasons[identity] = UNREADABLE
        return reasons

    def late_s(self, identity: str) -> float:
        participant = self._room.remote_participants.get(identity)
        tracks = [e.track for e in participant.track_publications.values()] if participant else []
        readers = (self._readers[track].reader for track in tracks if track in self._readers)
        return max((reader.late_s for reader in readers), default=0.0)

    async def aclose(self) -> None:
        for event, handler in self._handlers.items():
            self._room.off(event, handler)
        self._cancel_leaving()
        for track in list(self._readers):
            self._stop(track, 0.0)
        await asyncio.gather(*self._closing.tasks)

    def _is_overdue(self, publication: rtc.RemoteTrackPublication) -> bool:
        is_awaited = not (publication.track or publication.muted)
        return is_awaited and self._due_at.get(publication.sid, math.inf) <= time.monotonic()

    def _lacks_key(self, publication: rtc.RemoteTrackPublication) -> bool:
        return _is_encrypted(publication) and not self._room.e2ee_manager.enabled

    def _log_skipped(self) -> None:
        """Log each skipped track once, by its id, since an identity may be a phone number."""
        skipped = {
            publication.sid: reason
            for participant in self._room.remote_participants.values()
            for publication in participant.track_publications.values()
            if publication.kind == rtc.TrackKind.KIND_AUDIO
            and (reason := self._why_skipped(participant, publication))
        }
        for track_id in skipped.keys() - self._skipped:
            level = logging.ERROR if skipped[track_id] == NO_KEY else logging.INFO
            logger.log(
                level, "Track %s is not transcribed, because %s", track_id, skipped[track_id]
            )
        self._skipped = set(skipped)

    def _why_skipped(
        self, participant: rtc.RemoteParticipant, publication: rtc.RemoteTrackPublication
    ) -> str | None:
        is_wanted = self._roster.admits(participant) and self._roster.wants(publication)
        if is_wanted and self._lacks_key(publication):
            return NO_KEY
        return self._roster.why_skipped(participant, publication)

    def _is_published(self, track: rtc.Track) -> bool:
        return any(
            publication.track is track
            for participant in self._room.remote_participants.values()
            for publication in participant.track_publications.values()
        )

    def _update_presence(self, admitted: list[rtc.RemoteParticipant]) -> None:
        for participant in admitted:
            if leaving := self._leaving.pop(participant.identity, None):
                leaving.cancel()
            self._present.add(participant.identity)
            self._listener.note_present(self._roster.speaker(participant))
        if not self._reconnecting:
            absent = self._present - {participant.identity for participant in admitted}
            for identity in absent - self._leaving.keys():
                loop = asyncio.get_running_loop()
                self._leaving[identity] = loop.call_later(LEAVE_GRACE_S, self._leave, identity)

    def _leave(self, identity: str) -> None:
        del self._leaving[identity]
        self._present.remove(identity)
        self._listener.note_absent(identity)

    def _cancel_leaving(self) -> None:
        while self._leaving:
            self._leaving.popitem()[1].cancel()

    def _read(
        self,
        track: rtc.Track,
        publication: rtc.RemoteTrackPublication,
        heard_as: rtc.RemoteParticipant | None,
    ) -> None:
        if heard_as:
            feed = self._listener.add_track(self._roster.speaker(heard_as), publication.sid)
        else:
            feed = self._listener.add_reference()
        try:
            reader = TrackReader(
                track,
                muted=publication.muted,
                push=feed.push_frame,
                flush=feed.flush,
                report_lost=feed.report_lost,
                encrypted=bool(heard_as) and _is_encrypted(publication),
            )
        except Exception:
            logger.exception("Track %s cannot be read", publication.sid)
            self._unreadable.add(track)
            feed.close()
        else:
            self._readers[track] = _Reading(reader, feed, heard_as is not None)

    def _stop(self, track: rtc.Track, grace_s: float) -> None:
        async def stop(reading: _Reading) -> None:
            try:
                # The SDK frees a room's tracks when it disconnects.
                await reading.reader.aclose(grace_s, can_poll=self._room.isconnected())
            except Exception:
                logger.exception("Reading a track failed")
            finally:
                reading.feed.close()

        self._closing.create_task(stop(self._readers.pop(track)))

    def _on_muted(self, _: rtc.Participant, publication: rtc.TrackPublication) -> None:
        if publication.track in self._readers:
            self._readers[publication.track].reader.mute()

    def _on_unmuted(self, _: rtc.Participant, publication: rtc.TrackPublication) -> None:
        if publication.track in self._readers:
            self._readers[publication.track].reader.unmute()

    def _on_subscription_failed(self, _: Any, track_id: str, error: str) -> None:
        logger.error("Track %s cannot be heard, because subscribing failed: %s", track_id, error)
        self._due_at[track_id] = -math.inf

    def _on_reconnecting(self) -> None:
        self._reconnecting = True
        self._cancel_leaving()

    def _on_reconnected(self) -> None:
        self._reconnecting = False
        self.rescan()
