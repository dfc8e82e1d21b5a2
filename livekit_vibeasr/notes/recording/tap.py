"""A tap passes one source's audio and words to the recorder. The simplest is a listener's."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from livekit import rtc

from ...core.transcript import TrackKey, Utterance
from ...room.events import TrackAudio
from ...room.listener import RoomListener
from .recorder import Recorder
from .takes import TrackBlock

logger = logging.getLogger(__name__)


class Tap:
    """Holds a tap's subscriptions, and keeps its errors from reaching the source.

    A tap runs inside the session or listener that it records. An error that escaped from it would
    end the task that feeds the agent's ears or voice.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._subscriptions = contextlib.ExitStack()
        self._has_failed = False

    async def aclose(self) -> None:
        self._subscriptions.close()

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """Swallow any error. Only the first is logged, since it may recur on every frame."""
        try:
            yield
        except Exception:
            if not self._has_failed:
                logger.exception("Some of this meeting is not being recorded")
            self._has_failed = True

    def _on(self, source: rtc.EventEmitter[Any], event: str, handle: Callable[..., None]) -> None:
        def guarded(*values: object) -> None:
            with self.guard():
                handle(*values)

        source.on(event, guarded)
        self._subscriptions.callback(source.off, event, guarded)


class ListenerTap(Tap):
    """Records what a `RoomListener` hears."""

    def __init__(self, listener: RoomListener, recorder: Recorder) -> None:
        super().__init__(recorder)
        self._listener = listener
        self._on(listener, "audio", self._on_audio)
        self._on(listener, "utterance", self._on_utterance)
        self._on(listener, "gap", recorder.add_gap)
        self._on(listener, "joined", lambda event: recorder.present(event.speaker))
        self._on(listener, "updated", lambda event: recorder.present(event.speaker))
        self._on(listener, "left", lambda event: recorder.absent(event.speaker.identity))
        listener.may_caption = listener.opt_outs.allows
        for speaker in listener.speakers:
            recorder.present(speaker)

    async def aclose(self) -> None:
        """Close the listener, and wait for its last finals."""
        with self._subscriptions:
            await self._listener.aclose()

    def _on_audio(self, audio: TrackAudio) -> None:
        track = TrackKey(audio.speaker.identity, audio.track_id)
        had_echo = not np.array_equal(audio.pcm, audio.without_echo)
        block = TrackBlock(track, audio.offset, audio.pcm, audio.shared_mic, audio.num_speakers)
        self._recorder.add_audio(block, audio.without_echo if had_echo else None)

    def _on_utterance(self, utterance: Utterance) -> None:
        if utterance.is_final:
            self._recorder.use_model(self._listener.model)
            self._recorder.add_final(utterance)
