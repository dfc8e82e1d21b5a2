"""Greedy TDT decoding: encoder frames in, timed tokens out."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ...core.audio import to_seconds
from .encoder import FRAME_SAMPLES
from .vocabulary import ParakeetVocabulary, TimedToken

MAX_TOKENS_PER_S = 20
"""Fast speech needs about half of this; a repetition loop needs far more."""

KEYTERM_BONUS = (2.0, 5.0)
"""Added to the logit of a keyterm's first token, and of its later ones. docs/cpu-engine.md has
what it gains."""

REPEAT_BONUS = 1.5
"""The model expects no word twice in a row, and leaves out digits. This much is added to the logit
for saying the last word again. Such a repeat stands only if another word follows it, because a
phrase's last word is drawn out, and can pass for two."""
MIN_REPEAT_FRAMES = 3
"""It can also loop on a word. From a word's third time in a row, each must take 240 ms."""


@dataclass(eq=False)
class KeytermTrie:
    """The keyterms' tokens. Each node holds the tokens that can come next."""

    children: dict[int, "KeytermTrie"] = field(default_factory=dict)

    @classmethod
    def of(cls, spellings: Iterable[Sequence[int]]) -> "KeytermTrie":
        root = cls()
        for tokens in spellings:
            node = root
            for token in tokens:
                node = node.children.setdefault(token, cls())
        return root


@dataclass(frozen=True)
class DecoderState:
    """The prediction network after some tokens, and the keyterms that those tokens have begun."""

    prediction: Tensor
    cells: tuple[tuple[Tensor, Tensor], ...]
    begun: tuple[KeytermTrie, ...] = ()


class ParakeetDecoder:
    """Runs the rest of a transformers `ParakeetForTDT`. `check` is called at each step."""

    def __init__(
        self, model: Any, vocabulary: ParakeetVocabulary, check: Callable[[], None]
    ) -> None:
        self._model = model
        self._vocabulary = vocabulary
        self._config = config = model.config
        self._check = check
        zeros = torch.zeros(1, config.decoder_hidden_size, device=model.device)
        empty = DecoderState(zeros, ((zeros, zeros),) * config.num_decoder_layers)
        self.start = self._after(config.blank_token_id, empty, KeytermTrie())

    def decode(
        self, frames: Tensor, state: DecoderState, keyterms: KeytermTrie, barred: Tensor | None
    ) -> tuple[list[TimedToken], list[DecoderState]]:
        """Return the tokens, none of them `barred`, and the state before and after each."""
        config = self._config
        max_tokens = math.ceil(MAX_TOKENS_PER_S * max(1.0, to_seconds(len(frames) * FRAME_SAMPLES)))
        tokens: list[TimedToken] = []
        states = [state]
        frame = tokens_on_frame = 0
        word_starts: list[TimedToken] = []
        unconfirmed_from: int | None = None
        while frame < len(frames) and len(tokens) < max_tokens:
            self._check()
            logits = self._model.joint(states[-1].prediction, frames[frame])[0]
            scores, start = logits[: config.vocab_size], frame * FRAME_SAMPLES
            duration = config.durations[int(logits[config.vocab_size :].argmax())]
            corrected = self._correct_repeats(scores, word_starts, start)
            token = self._choose(corrected, states[-1], keyterms, barred)
            if token == config.blank_token_id:
                duration = max(1, duration)
            else:
                end = start + max(1, duration) * FRAME_SAMPLES
                tokens.append(TimedToken(token, start, end, float(scores.softmax(0)[token])))
                states.append(self._after(token, states[-1], keyterms))
                tokens_on_frame += 1
                if self._vocabulary.starts_word(token):
                    word_starts.append(tokens[-1])
                    by_bonus = int(scores.argmax()) == config.blank_token_id
                    unconfirmed_from = len(tokens) - 1 if by_bonus else None
            if duration or tokens_on_frame >= config.max_symbols_per_step:
                frame, tokens_on_frame = frame + max(1, duration), 0
        tokens = tokens[:unconfirmed_from]
        return tokens, states[: len(tokens) + 1]

    def _correct_repeats(
        self, scores: Tensor, word_starts: Sequence[TimedToken], start: int
    ) -> Tensor:
        """Return the scores, corrected for the token with which the last word began."""
        if not word_starts:
            return scores
        last, corrected = word_starts[-1], scores.clone()
        if start - last.start < MIN_REPEAT_FRAMES * FRAME_SAMPLES:
            if len(word_starts) > 1 and word_starts[-2].id == last.id:
                corrected[last.id] = -math.inf
        elif scores.argmax() == self._config.blank_token_id:
            corrected[last.id] += REPEAT_BONUS
        return corrected

    def _choose(
        self, scores: Tensor, state: DecoderState, keyterms: KeytermTrie, barred: Tensor | None
    ) -> int:
        """Keyterms and barred letters change which token is written, and never whether one is."""
        if (best := int(scores.argmax())) == self._config.blank_token_id:
            return best
        biased = scores.clone()
        first, later = KEYTERM_BONUS
        continuing = [token for node in state.begun for token in node.children]
        for tokens, bonus in (list(keyterms.children), first), (continuing, later):
            biased[tokens] = scores[tokens] + bonus
        biased[self._config.blank_token_id] = -math.inf
        if barred is not None:
            biased[barred] = -math.inf
        return int(biased.argmax())

    def _after(self, token: int, state: DecoderState, keyterms: KeytermTrie) -> DecoderState:
        """Step the prediction network cell by cell: `nn.LSTM` repacks its weights at each call."""
        decoder = self._model.decoder
        hidden = decoder.embedding.weight[token : token + 1]
        cells = []
        for weights, layer_state in zip(decoder.lstm.all_weights, state.cells, strict=True):
            hidden, cell = torch.lstm_cell(hidden, layer_state, *weights)
            cells.append((hidden, cell))
        nodes = (node.children.get(token) for node in (keyterms, *state.begun))
        return DecoderState(
            decoder.decoder_projector(hidden), tuple(cells), (*filter(None, nodes),)
        )
