"""Notices when the note-taker cannot hear, and journals each such stretch as a gap.

A track goes on giving silence while LiveKit is away, so the audio itself does not show an outage.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from livekit import rtc
from livekit.agents.utils import aio

from ...core.transcript import EVERYONE, Gap, Speaker
from .recorder import Recorder
from .tap import Tap

logger = logging.getLogger(__name__)

AWAY = "the connection to LiveKit was lost"
GONE = "the connection to LiveKit was lost for good, so anything said later is missing too"
REMOVED = "the note-taker was removed from the room, so anything said later is missing"
LEFT = "the note-taker was shut down, so anything said later is missing"
NOT_BACK = "they had not yet reconnected to LiveKit"
STOPPED = "the note-taker's process was stopped, or starved of CPU time"

POLL_S = 0.4
SILENT_POLLS = 3
"""LiveKit is away once this many polls in a row find that no packet has come, even to a probe."""
RETURN_S = 30.0
"""Someone who is not back this long after an outage has left."""
STOPPED_S = 3.0
"""WebRTC's buffers hold about this much audio, so a shorter stop only delays it."""

_JOURNAL_EVERY_S = 2.0
_NOTICED_WITHIN_S = 1.5
"""How long one person can go unheard before the listener knows."""
_SUBSCRIBED_S = 10.0
"""A track that a returning bot does not have after this long is one that it does not want."""
_PROBE_TOPIC = "vibeasr.probe"
_ORDINARY_ENDS = (
    rtc.DisconnectReason.CLIENT_INITIATED,
    rtc.DisconnectReason.ROOM_DELETED,
    rtc.DisconnectReason.ROOM_CLOSED,
)


class OutageTap(Tap):
    """Journals the times at which a room, or someone in it, could not be heard.

    A gap is journalled again as it grows, so that a kill leaves most of it on disk.

    Args:
        unheard: Returns who cannot be heard although LiveKit is there, and why.
        on_unheard: Called with each such identity and reason, when it begins.
    """

    def __init__(
        self,
        room: rtc.Room,
        recorder: Recorder,
        unheard: Callable[[], Mapping[str, str]],
        on_unheard: Callable[[str, str], None],
    ) -> None:
        super().__init__(recorder)
        self._room = room
        self._unheard = unheard
        self._on_unheard = on_unheard
        self._gaps: dict[str, Gap] = {}
        self._hole: Gap | None = None
        self._polled_s = self._answered_s = recorder.now_s
        self._num_bytes = 0
        self._silent_polls = 0
        self._reconnecting = room.connection_state == rtc.ConnectionState.CONN_RECONNECTING
        self._ending: str | None = None
        self._heard: set[str] = set()
        self._expected_until_s = 0.0
        self._on(room, "reconnecting", self._on_reconnecting)
        self._on(room, "reconnected", self._on_reconnected)
        self._on(room, "disconnected", self._on_disconnected)
        self._task = asyncio.create_task(self._watch())

    @property
    def awaits_people(self) -> bool:
        """Whether the room only seems empty, because LiveKit has been away."""
        return any(gap.reason in (AWAY, NOT_BACK) for gap in self._gaps.values())

    def begin_in(self, hole: Gap, expected: Iterable[str]) -> None:
        """Extend a returning bot's gap until it hears the room, and wait for those expected."""
        self._hole = replace(hole, end_s=self._recorder.now_s)
        self._recorder.add_outage(self._hole)
        self._heard, self._expected_until_s = set(expected), self._recorder.now_s + RETURN_S

    def end_early(self, reason: str) -> None:
        """Say that the meeting goes on without the note-taker, unless that has been said."""
        self._ending = self._ending or reason
        self._update({EVERYONE.identity: self._ending})

    async def aclose(self) -> None:
        await super().aclose()
        await aio.cancel_and_wait(self._task)
        if EVERYONE.identity in self._gaps:
            self._update({EVERYONE.identity: self._ending or GONE})
        self._update({})

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(POLL_S)
            with self.guard():
                if self._room.isconnected() and not self._reconnecting:
                    await self._poll_server()
                self._update(self._reasons())
                self._extend_hole()
            self._polled_s = self._recorder.now_s

    def _extend_hole(self) -> None:
        if hole := self._hole:
            self._recorder.add_outage(replace(hole, end_s=self._recorder.now_s))
            is_subscribed = all(publication.track for _, publication in self._audio())
            if is_subscribed or self._recorder.now_s > hole.end_s + _SUBSCRIBED_S:
                self._hole = None

    def _audio(self) -> Iterator[tuple[str, rtc.RemoteTrackPublication]]:
        for identity, participant in self._room.remote_participants.items():
            for publication in participant.track_publications.values():
                if publication.kind == rtc.TrackKind.KIND_AUDIO:
                    yield identity, publication

    async def _poll_server(self) -> None:
        """The SDK takes many seconds to notice that a server has stopped answering."""
        with contextlib.suppress(TimeoutError, RuntimeError, rtc.participant.PublishDataError):
            async with asyncio.timeout(2 * POLL_S):
                num_bytes = _bytes_received(await self._room.get_rtc_stats())
                if num_bytes != self._num_bytes or not self._room.remote_participants:
                    self._num_bytes, self._silent_polls = num_bytes, 0
                    self._answered_s = self._polled_s
                    return
                # A room in which all are muted sends nothing, but its server acknowledges data.
                self._silent_polls += 1
                me = self._room.local_participant
                await me.publish_data(
                    b"?", destination_identities=[me.identity], topic=_PROBE_TOPIC
                )

    def _reasons(self) -> dict[str, str]:
        """Return who cannot be heard now, and why."""
        now_s = self._recorder.now_s
        if self._ending or self._reconnecting or self._silent_polls >= SILENT_POLLS:
            self._expected_until_s = now_s + RETURN_S
            return {EVERYONE.identity: self._ending or AWAY}
        heard = {identity for identity, publication in self._audio() if publication.track}
        not_back = self._heard - heard if now_s < self._expected_until_s else set()
        if not not_back:
            self._heard, self._expected_until_s = heard, 0.0
        unheard = self._unheard()
        for identity in unheard.keys() - self._gaps.keys():
            self._on_unheard(identity, unheard[identity])
        return {**dict.fromkeys(filter(self._recorder.knows, not_back), NOT_BACK), **unheard}

    def _update(self, reasons: Mapping[str, str]) -> None:
        """Open a gap for each new reason, extend those that go on, and close the others."""
        now_s = self._recorder.now_s
        for identity, gap in list(self._gaps.items()):
            reason = reasons.get(identity)
            if reason != gap.reason or now_s - gap.end_s >= _JOURNAL_EVERY_S:
                self._gaps[identity] = replace(gap, end_s=now_s, reason=reason or gap.reason)
                self._recorder.add_outage(self._gaps[identity])
            if reason is None:
                del self._gaps[identity]
        for identity in reasons.keys() - self._gaps.keys():
            start_s = self._polled_s - _NOTICED_WITHIN_S if identity else self._answered_s
            gap = Gap(Speaker(identity, ""), start_s, now_s, "", reasons[identity])
            logger.warning(
                "%s is not recorded, as %s", "Someone" if identity else "The room", gap.reason
            )
            self._gaps[identity] = gap
            self._recorder.add_outage(gap)

    def _on_reconnecting(self) -> None:
        self._reconnecting = True
        self._update(self._reasons())

    def _on_reconnected(self) -> None:
        self._reconnecting, self._silent_polls = False, 0

    def _on_disconnected(self, reason: rtc.DisconnectReason.ValueType) -> None:
        if reason == rtc.DisconnectReason.PARTICIPANT_REMOVED:
            self._ending = REMOVED
        elif reason not in _ORDINARY_ENDS or EVERYONE.identity in self._gaps:
            self._ending = GONE
        self._task.cancel()
        self._update({EVERYONE.identity: self._ending} if self._ending else {})


def _bytes_received(stats: rtc.RtcStats) -> int:
    both = (*stats.publisher_stats, *stats.subscriber_stats)
    return sum(e.transport.transport.bytes_received for e in both if e.HasField("transport"))
