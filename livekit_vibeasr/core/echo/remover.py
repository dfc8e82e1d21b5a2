"""Echo removal across all the tracks of a room."""

from collections.abc import Mapping

import numpy as np

from ..audio import Pcm, to_pcm, to_waveform
from .history import BLOCK_SAMPLES, SpectrumHistory
from .leaks import LeakTracker, estimate_echo
from .suppressor import EchoSuppressor

_SILENCE = np.zeros(BLOCK_SAMPLES, np.int16)


class EchoRemover:
    """Takes each participant's voice out of the other participants' tracks."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._history = SpectrumHistory()
        self._leaks = LeakTracker()
        self._suppressor = EchoSuppressor()
        self._arrays = (self._history, self._leaks, self._suppressor)

    def process(self, blocks: Mapping[str, Pcm]) -> dict[str, Pcm]:
        """Return the blocks of one instant of the meeting, less their echo of each other.

        A track that is left out counts as silent. A block with no echo comes back as it is.

        Raises:
            ValueError: If a block is not `BLOCK_SAMPLES` of 16-bit audio. No state changes.
        """
        for name, block in blocks.items():
            if block.shape != _SILENCE.shape or block.dtype != _SILENCE.dtype:
                raise ValueError(
                    f"track {name!r}: a block must be {BLOCK_SAMPLES} int16 samples, "
                    f"not {block.dtype} of shape {block.shape}"
                )
        for name in sorted(blocks.keys() - self._names):
            self._names.append(name)
            for arrays in self._arrays:
                arrays.add_track()
        cleaned = dict(blocks)
        if len(self._names) < 2:
            return cleaned
        history = self._history
        history.push(to_waveform(np.array([blocks.get(name, _SILENCE) for name in self._names])))
        self._leaks.observe(history, echo_only=self._suppressor.echo_only)
        for track, audio in self._suppressor.apply(
            history, estimate_echo(history, self._leaks)
        ).items():
            if history.live[track]:
                cleaned[self._names[track]] = to_pcm(audio)
        return cleaned

    def forget(self, track: str) -> None:
        """Drop all that is known of a track that has left."""
        if track in self._names:
            for arrays in self._arrays:
                arrays.remove_track(self._names.index(track))
            self._names.remove(track)
