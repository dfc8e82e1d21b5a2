"""One stream on Parakeet: what it has heard so far, and where its words are settled."""

from collections.abc import Sequence
from functools import partial

from ...core.audio import Waveform, to_samples
from ...core.protocol import Open
from ..base import Decoded, Priority
from ..thread import InferenceThread
from .encoder import MAX_SAMPLES
from .network import Memory, ParakeetNetwork, Reading
from .vocabulary import SCRIPTS

EARLY_WINDOW_SAMPLES = to_samples(4.8)
LOOKAHEAD_SAMPLES = to_samples(1.6)
"""A word is settled only once the model has heard this much after it."""

_SHORT_SAMPLES = to_samples(3.0)
"""Longer speech shows its own language, and a primer in another voice only adds errors to it."""
_SURE = 0.85
"""Below this confidence, a short first utterance may have been read in the wrong language."""


class ParakeetRecognizer:
    """Reads short audio after the stream's latest speech, or at first after a primer."""

    def __init__(self, network: ParakeetNetwork, thread: InferenceThread, options: Open) -> None:
        self.window_samples = EARLY_WINDOW_SAMPLES if options.settle_early else MAX_SAMPLES
        self._network = network
        self._thread = thread
        language = (options.language or "").replace("_", "-").partition("-")[0].lower()
        self._language = language if language in SCRIPTS else None
        self._memory: Memory | None = None
        self._after_tail: Memory | None = None
        self._mid_utterance = False
        self.set_keyterms(options.keyterms)

    def set_keyterms(self, keyterms: Sequence[str]) -> None:
        self._keyterms = self._network.keyterm_trie(keyterms)

    async def commit_window(self, window: Waveform) -> Decoded:
        def work() -> tuple[Decoded, Memory | None]:
            reading = self._read(window)
            end = reading.word_border(len(window) - LOOKAHEAD_SAMPLES)
            return reading.decoded(end), reading.memory(end) if reading.tokens else self._memory

        decoded, self._memory = await self._thread.run(work, Priority.FINAL)
        self._after_tail, self._mid_utterance = None, True
        return decoded

    async def decode_tail(self, tail: Waveform, priority: Priority) -> Decoded:
        def work() -> tuple[Decoded, Memory | None]:
            reading = self._read(tail)
            # A cough says nothing about the speaker's language, and an interim is never the last.
            keep = reading.tokens and priority is not Priority.INTERIM
            return reading.decoded(len(tail)), reading.memory(len(tail)) if keep else None

        decoded, self._after_tail = await self._thread.run(work, priority)
        return decoded

    def finish(self) -> None:
        self._memory, self._after_tail = self._after_tail or self._memory, None
        self._mid_utterance = False

    def close(self) -> None:
        self._memory = self._after_tail = None

    def _read(self, audio: Waveform) -> Reading:
        network = self._network
        read = partial(network.read, audio, keyterms=self._keyterms, language=self._language)
        if self._memory and (self._mid_utterance or len(audio) <= EARLY_WINDOW_SAMPLES):
            return read(self._memory)
        is_short = len(audio) < _SHORT_SAMPLES
        reading = read(network.primer(self._language if is_short else None))
        if is_short and not self._language and 0 < reading.confidence < _SURE:
            # English is the language that the model knows best, and most often mistakes.
            return max(reading, read(network.primer("en")), key=lambda each: each.confidence)
        return reading
