"""The way in for one track's live audio."""

from livekit import rtc

from ..core.audio import Pcm
from ..stt.frames import Converter
from .desk import Desk


class Feed:
    """Takes audio as it is spoken. Once closed, by anyone, it ignores the rest."""

    def __init__(self, desk: Desk, key: str) -> None:
        self._desk = desk
        self._key = key
        self._converter = Converter()

    def push_frame(self, frame: rtc.AudioFrame) -> None:
        self.push(self._converter.convert(frame))

    def push(self, pcm: Pcm) -> None:
        if len(pcm) and self._key in self._desk:
            self._desk.push(self._key, pcm)

    def flush(self) -> None:
        """End the utterance now."""
        self.push(self._converter.flush())
        if self._key in self._desk:
            self._desk.flush(self._key)

    def close(self) -> None:
        self.push(self._converter.flush())
        if self._key in self._desk:
            self._desk.remove(self._key)
