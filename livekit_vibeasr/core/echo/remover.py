"""Echo removal across all the tracks of a room."""

from collections.abc import Mapping

import numpy as np

from ..audio import Pcm, to_pcm, to_waveform
from .leak import Leak
from .suppressor import Suppressor
from .track import BLOCK_SAMPLES, Track

_SILENCE = np.zeros(BLOCK_SAMPLES, np.int16)


class EchoRemover:
    """Takes each participant's voice out of the other participants' tracks."""

    def __init__(self) -> None:
        self._tracks: dict[str, Track] = {}
        self._leaks: dict[tuple[str, str], Leak] = {}
        self._suppressors: dict[str, Suppressor] = {}

    def process(self, blocks: Mapping[str, Pcm]) -> dict[str, Pcm]:
        """Return the blocks of one instant of the meeting, less their echo of each other."""
        for name, block in blocks.items():
            if block.shape != (BLOCK_SAMPLES,):
                raise ValueError(f"track {name!r}: a block has {BLOCK_SAMPLES} samples")
            if name not in self._tracks:
                self._tracks[name] = Track()
        cleaned = dict(blocks)
        if len(self._tracks) < 2:
            return cleaned
        audio = to_waveform(np.stack([blocks.get(name, _SILENCE) for name in self._tracks]))
        for track, block, power in zip(
            self._tracks.values(), audio, audio.var(axis=1).tolist(), strict=True
        ):
            track.hear(block, power)
        sources = {name: track for name, track in self._tracks.items() if track.speech.any()}
        echoes = {}
        for name in blocks:
            for other, source in sources.items():
                if other != name:
                    leak = self._leaks.get((other, name)) or self._leaks.setdefault(
                        (other, name), Leak()
                    )
                    leak.observe(source, self._tracks[name])
                    if (echo := leak.predict(source)) is not None:
                        echoes[name] = echoes.get(name, 0) + echo
        self._suppressors = {name: self._suppressors.get(name) or Suppressor() for name in echoes}
        for name, echo in echoes.items():
            cleaned[name] = to_pcm(self._suppressors[name].apply(self._tracks[name], echo))
        return cleaned

    def forget(self, track: str) -> None:
        """Drop all that is known of a track that has left."""
        self._tracks.pop(track, None)
        self._suppressors.pop(track, None)
        self._leaks = {pair: leak for pair, leak in self._leaks.items() if track not in pair}
