"""Notices when the note-taker's own process stands still, and journals that as a gap."""

import asyncio
import logging
import threading
from collections import deque
from time import monotonic

from livekit import rtc

from ...core.audio import to_seconds
from ...core.transcript import EVERYONE, Gap, Span
from ...room.events import TrackAudio
from ...room.listener import RoomListener
from . import outages
from .recorder import Recorder
from .tap import Tap

logger = logging.getLogger(__name__)

_SAME_STOP_S = 1.0


class StopTap(Tap):
    """Journals the times at which the whole process, or only its audio, stood still.

    It watches from a thread, because a blocked event loop loses nothing: frames wait for it.
    """

    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        self._loop = asyncio.get_running_loop()
        self._closing = threading.Event()
        self._stops: deque[Span] = deque()
        self._last: Span | None = None
        self._heard_to_s: dict[str, float] = {}
        self._thread = threading.Thread(target=self._watch, name="vibeasr-stops", daemon=True)
        self._thread.start()

    def follow_tracks(self, listener: RoomListener, room: rtc.Room) -> None:
        """A room's track has no holes while it is unmuted, unless WebRTC's threads are starved.

        What was said in such a hole is lost, or comes later and gets the wrong time.
        """
        self._on(listener, "audio", lambda audio: self._on_audio(audio, room))
        self._on(listener, "joined", lambda _: self._heard_to_s.clear())
        self._on(room, "track_unmuted", self._start_over)
        self._on(room, "track_subscribed", self._start_over)

    async def aclose(self) -> None:
        await super().aclose()
        self._closing.set()
        await asyncio.to_thread(self._thread.join)
        self._journal()

    def _start_over(self, _: object, publication: rtc.TrackPublication, *__: object) -> None:
        self._heard_to_s.pop(publication.sid, None)

    def _on_audio(self, audio: TrackAudio, room: rtc.Room) -> None:
        who = room.remote_participants.get(audio.speaker.identity)
        if not (who and audio.track_id in who.track_publications):
            return  # It comes from `add_track`, and may pause when it likes.
        start_s = to_seconds(audio.offset)
        since_s = self._heard_to_s.get(audio.track_id, start_s)
        self._heard_to_s[audio.track_id] = start_s
        if start_s - since_s > outages.STOPPED_S:
            self._stops.append(Span(since_s, start_s))
            self._journal()

    def _watch(self) -> None:
        last, woke = False, monotonic()
        while not (last or self._loop.is_closed()):
            last = self._closing.wait(outages.POLL_S)
            slept, woke = woke, monotonic()
            if woke - slept > outages.STOPPED_S:
                now_s = self._recorder.now_s
                self._stops.append(Span(now_s - (woke - slept), now_s))
                self._loop.call_soon_threadsafe(self._journal)

    def _journal(self) -> None:
        """The thread and each track report the same stop, which makes one gap."""
        while self._stops:
            stop, last = self._stops.popleft(), self._last
            if last and last.start_s - _SAME_STOP_S <= stop.start_s <= last.end_s:
                stop = Span(last.start_s, max(last.end_s, stop.end_s))
            else:
                logger.warning("%.0f s are not recorded, as %s", stop.duration_s, outages.STOPPED)
            self._last = stop
            self._recorder.add_outage(Gap(EVERYONE, *stop, "", outages.STOPPED))
