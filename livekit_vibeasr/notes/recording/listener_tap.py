"""Records what a `RoomListener` hears."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.transcript import Gap, Utterance
from ...room.events import EventName, Presence, TrackAudio
from ...room.listener import RoomListener
from ..folder.records import Track
from .files import Block
from .recorder import Recorder


class ListenerTap:
    def __init__(self, listener: RoomListener, recorder: Recorder) -> None:
        self._listener = listener
        self._recorder = recorder
        self._handlers: dict[EventName, Callable[[Any], None]] = {
            "audio": self._on_audio,
            "utterance": self._on_utterance,
            "gap": self._on_gap,
            "joined": self._on_present,
            "updated": self._on_present,
            "left": self._on_left,
        }
        for event, handler in self._handlers.items():
            listener.on(event, handler)
        for speaker in listener.speakers:
            recorder.present(speaker)

    async def aclose(self) -> None:
        """Close the listener, and wait for its last finals."""
        try:
            await self._listener.aclose()
        finally:
            for event, handler in self._handlers.items():
                self._listener.off(event, handler)

    def _on_audio(self, audio: TrackAudio) -> None:
        track = Track(audio.speaker.identity, audio.track_id)
        had_echo = not np.array_equal(audio.pcm, audio.without_echo)
        block = Block(track, audio.offset, audio.pcm, audio.shared_mic)
        self._recorder.hear(block, audio.without_echo if had_echo else None)

    def _on_utterance(self, utterance: Utterance) -> None:
        if utterance.is_final:
            self._recorder.use_model(self._listener.model)
            self._recorder.say(utterance)

    def _on_gap(self, gap: Gap) -> None:
        track = Track(gap.speaker.identity, gap.track_id)
        self._recorder.miss(track, gap.start_s, gap.end_s, gap.reason)

    def _on_present(self, presence: Presence) -> None:
        self._recorder.present(presence.speaker)

    def _on_left(self, presence: Presence) -> None:
        self._recorder.absent(presence.speaker.identity)
