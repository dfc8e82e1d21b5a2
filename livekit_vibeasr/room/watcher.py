"""Follows a room's participants and tracks.

Every event leads to the same comparison of the room with what is being heard, so neither the
order of events nor a missed one matters.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from livekit import rtc

from ..core.transcript import Speaker
from .feed import Feed
from .reader import GRACE_S, TrackReader
from .roster import Roster

logger = logging.getLogger(__name__)

LEAVE_GRACE_S = 0.5
"""A full reconnect disconnects every participant before the room says that it is reconnecting."""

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


class Meeting(Protocol):
    """The listener, as the watcher sees it."""

    def note_present(self, speaker: Speaker) -> None: ...
    def note_absent(self, identity: str) -> None: ...
    def add_track(self, speaker: Speaker, track_id: str) -> Feed: ...
    def add_reference(self) -> Feed: ...


@dataclass(frozen=True)
class _Reading:
    """A track that is not `heard` is read only for its echo in those that are."""

    reader: TrackReader
    feed: Feed
    heard: bool


class RoomWatcher:
    def __init__(self, room: rtc.Room, roster: Roster, meeting: Meeting) -> None:
        self._room = room
        self._roster = roster
        self._meeting = meeting
        self._present: set[str] = set()
        self._leaving: dict[str, asyncio.TimerHandle] = {}
        self._readers: dict[rtc.Track, _Reading] = {}
        self._unreadable: set[rtc.Track] = set()
        self._closing: set[asyncio.Task[None]] = set()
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
        wanted = set()
        for participant in list(self._room.remote_participants.values()):
            heard = self._roster.admits(participant)
            for publication in filter(self._roster.wants, participant.track_publications.values()):
                if (track := publication.track) is None:
                    if heard:
                        publication.set_subscribed(True)
                    continue
                wanted.add(track)
                if track in self._readers and self._readers[track].heard != heard:
                    self._stop(track, 0.0)
                if not (track in self._readers or track in self._unreadable):
                    self._read(track, publication, participant if heard else None)
        self._unreadable &= wanted
        for gone in self._readers.keys() - wanted:
            self._stop(gone, 0.0 if self._is_published(gone) else GRACE_S)

    async def aclose(self) -> None:
        for event, handler in self._handlers.items():
            self._room.off(event, handler)
        self._cancel_leaving()
        for track in list(self._readers):
            self._stop(track, 0.0)
        await asyncio.gather(*self._closing)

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
            self._meeting.note_present(self._roster.speaker(participant))
        if not self._reconnecting:
            absent = self._present - {participant.identity for participant in admitted}
            for identity in absent - self._leaving.keys():
                loop = asyncio.get_running_loop()
                self._leaving[identity] = loop.call_later(LEAVE_GRACE_S, self._leave, identity)

    def _leave(self, identity: str) -> None:
        del self._leaving[identity]
        self._present.remove(identity)
        self._meeting.note_absent(identity)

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
            feed = self._meeting.add_track(self._roster.speaker(heard_as), publication.sid)
        else:
            feed = self._meeting.add_reference()
        try:
            reader = TrackReader(track, muted=publication.muted, push=feed.push, flush=feed.flush)
        except Exception:
            logger.exception("Track %s cannot be read", publication.sid)
            self._unreadable.add(track)
            feed.close()
        else:
            self._readers[track] = _Reading(reader, feed, heard_as is not None)

    def _stop(self, track: rtc.Track, grace_s: float) -> None:
        async def stop(reading: _Reading) -> None:
            try:
                await reading.reader.aclose(grace_s)
            except Exception:
                logger.exception("Reading a track failed")
            finally:
                reading.feed.close()

        task = asyncio.create_task(stop(self._readers.pop(track)))
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    def _on_muted(self, _: rtc.Participant, publication: rtc.TrackPublication) -> None:
        if publication.track in self._readers:
            self._readers[publication.track].reader.mute()

    def _on_unmuted(self, _: rtc.Participant, publication: rtc.TrackPublication) -> None:
        if publication.track in self._readers:
            self._readers[publication.track].reader.unmute()

    def _on_subscription_failed(self, _: Any, track_id: str, error: str) -> None:
        logger.error("Track %s cannot be heard, because subscribing failed: %s", track_id, error)

    def _on_reconnecting(self) -> None:
        self._reconnecting = True
        self._cancel_leaving()

    def _on_reconnected(self) -> None:
        self._reconnecting = False
        self.rescan()
