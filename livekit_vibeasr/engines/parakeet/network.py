"""The whole model: it reads some audio after what it remembers of earlier audio."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...core.audio import Waveform, levelled, to_seconds, to_waveform
from ...core.protocol import Segment
from ...media import read_audio
from ..base import Decoded
from .decoder import DecoderState, KeytermTrie, ParakeetDecoder
from .encoder import FRAME_SAMPLES, MAX_SAMPLES, EncoderCache, ParakeetEncoder
from .vocabulary import SCRIPTS, ParakeetVocabulary, TimedToken

PRIMERS = Path(__file__).parent / "primers"
_LONGEST_WORD_SAMPLES = 20 * FRAME_SAMPLES


@dataclass(frozen=True)
class Memory:
    """The model's state after some audio. It never changes, so many readings can follow it."""

    encoder: EncoderCache
    decoder: DecoderState


@dataclass(frozen=True)
class Reading:
    """The tokens of some audio, and the model's state at any point in it.

    Attributes:
        cache: Of the earlier audio and this audio, which starts at `first_frame`.
        states: The decoder's, before and after each token.
    """

    vocabulary: ParakeetVocabulary
    tokens: Sequence[TimedToken]
    states: Sequence[DecoderState]
    cache: EncoderCache
    first_frame: int

    @property
    def confidence(self) -> float:
        words = self.vocabulary.to_words(self.tokens)
        return sum(word.confidence or 0.0 for word in words) / max(1, len(words))

    def word_border(self, latest: int) -> int:
        """Return the last frame's edge up to `latest` at which no word is under way."""
        latest -= latest % FRAME_SAMPLES
        for word in self.vocabulary.group(self.tokens):
            start = word[0].start
            if max(0, latest - _LONGEST_WORD_SAMPLES) < start < latest < word[-1].end:
                return start
        return latest

    def decoded(self, end: int) -> Decoded:
        tokens = [replace(token, end=min(token.end, end)) for token in self._before(end)]
        words = self.vocabulary.to_words(tokens)
        return Decoded((Segment(**Segment.fields_of(words)),) if words else (), end)

    def memory(self, end: int) -> Memory:
        cache = self.cache.up_to(self.first_frame + end // FRAME_SAMPLES)
        return Memory(cache, self.states[len(self._before(end))])

    def _before(self, end: int) -> list[TimedToken]:
        return [token for token in self.tokens if token.start < end]


class ParakeetNetwork:
    """Wraps a transformers `ParakeetForTDT`. `check` is called every few milliseconds."""

    def __init__(self, model: Any, processor: Any, check: Callable[[], None]) -> None:
        model.eval().requires_grad_(False)
        self._tokenizer = processor.tokenizer
        ids = list(range(model.config.vocab_size))
        self._vocabulary = ParakeetVocabulary(self._tokenizer.convert_ids_to_tokens(ids))
        self._barred = {
            script: torch.tensor(self._vocabulary.foreign_tokens(script), dtype=torch.long)
            for script in set(SCRIPTS.values())
        }
        self._encoder = ParakeetEncoder(model, processor.feature_extractor, check)
        self._decoder = ParakeetDecoder(model, self._vocabulary, check)
        self._primers: dict[str | None, Memory] = {
            None: Memory(EncoderCache(), self._decoder.start)
        }

    def keyterm_trie(self, keyterms: Sequence[str]) -> KeytermTrie:
        """Each term is looked for as it is given, and as it would begin a sentence."""
        spellings = {each for term in keyterms for each in (term, term[:1].upper() + term[1:])}
        encoded = (self._tokenizer.encode(each, add_special_tokens=False) for each in spellings)
        return KeytermTrie.of(filter(self._vocabulary.can_spell, encoded))

    def primer(self, language: str | None) -> Memory:
        """Return the state after a sentence in a language, if `PRIMERS` has one.

        The model has no other way to be told a language.
        """
        path = PRIMERS / f"{language}.opus"
        if not path.exists():
            return self._primers[None]
        if language not in self._primers:
            audio = to_waveform(np.concatenate(list(read_audio(path))))
            reading = self.read(audio, self._primers[None], KeytermTrie(), language)
            self._primers[language] = reading.memory(len(audio))
        return self._primers[language]

    @torch.inference_mode()
    def read(
        self, audio: Waveform, memory: Memory, keyterms: KeytermTrie, language: str | None
    ) -> Reading:
        """Read up to `MAX_SAMPLES`. A language bars the letters of other scripts."""
        if len(audio) > MAX_SAMPLES:
            raise ValueError(f"Parakeet takes at most {to_seconds(MAX_SAMPLES):.0f} s at a time")
        if len(audio) < FRAME_SAMPLES or not audio.any():
            return Reading(self._vocabulary, (), (memory.decoder,), EncoderCache(), 0)
        # The features' log has a floor, which would swallow a quiet speaker's consonants.
        frames, cache = self._encoder.encode(levelled(audio), memory.encoder)
        barred = self._barred[SCRIPTS[language]] if language else None
        tokens, states = self._decoder.decode(frames, memory.decoder, keyterms, barred)
        return Reading(self._vocabulary, tokens, states, cache, memory.encoder.num_frames)
