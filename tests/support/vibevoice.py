"""The miniature VibeVoice model, a plain loop to compare an engine with, and a spy on an engine."""

import contextvars
import functools
import json
import threading
import wave
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer

from livekit_vibeasr.core.audio import to_waveform
from livekit_vibeasr.engines.vibevoice.checkpoint import read_checkpoint, read_offline_checkpoint
from livekit_vibeasr.engines.vibevoice.decoder import AudioItem
from livekit_vibeasr.engines.vibevoice.engine import VibeVoiceEngine
from livekit_vibeasr.engines.vibevoice.offline.engine import VibeVoiceOfflineEngine

GOLDEN = Path(__file__).parents[1] / "golden"
MINIATURE = GOLDEN / "streaming"
OFFLINE_MINIATURE = GOLDEN / "offline"
CHUNK_SAMPLES = 70_400
WINDOW_SAMPLES = 83_200
TOLERANCE = 1e-3


@functools.cache
def _checkpoint():
    return read_checkpoint(MINIATURE, name="miniature", device="cpu", dtype=torch.float32)


def load_miniature():
    """A new engine, for the caller to close, on weights that are read only once."""
    return VibeVoiceEngine(_checkpoint(), name="miniature")


@functools.cache
def _offline_checkpoint():
    return read_offline_checkpoint(OFFLINE_MINIATURE, name="miniature", device="cpu", dtype=None)


def load_offline_miniature():
    return VibeVoiceOfflineEngine(_offline_checkpoint(), name="offline-miniature")


@functools.cache
def tokenizer():
    return Tokenizer.from_file(str(MINIATURE / "tokenizer.json"))


def read_clip(name):
    """One of the clips that the miniature knows, such as "meeting.wav", as a waveform."""
    with wave.open(str(GOLDEN / "clips" / name)) as file:
        return to_waveform(np.frombuffer(file.readframes(file.getnframes()), dtype="<i2"))


@dataclass
class Window:
    """One decoded window. `index` is its place in its context, so 0 marks a fresh context."""

    index: int
    audio: np.ndarray = field(repr=False)
    features: np.ndarray = field(repr=False)
    tokens: list[int]
    first_logits: np.ndarray = field(repr=False)

    @property
    def text(self):
        return tokenizer().decode(self.tokens)


@torch.inference_mode()
def plain_loop(engine, windows, *, context_info=None, max_tokens=256):
    """Decode waveforms as the windows of one context: no guesses, drafts, guards or rollback.

    It shares only the network with the engine. Short windows are padded with zeros.
    """
    network, token_id = engine.checkpoint.network, tokenizer().token_to_id
    chunk_end, eos = token_id("<|text_chunk_end|>"), token_id("<|endoftext|>")
    cache = None

    def embed(*ids):
        return network.get_input_embeddings()(torch.tensor(ids))

    def feed(*rows):
        nonlocal cache
        output = network(inputs_embeds=torch.cat(rows)[None], cache=cache, use_cache=True)
        cache = output.cache
        return output.logits[0, -1]

    prompt = json.loads((GOLDEN / "expected/streaming/meeting.json").read_bytes())["prompt"]
    if context_info:
        prompt = f"{prompt[:-1]} and extra info: {context_info}\n"
    feed(embed(*tokenizer().encode(prompt).ids))
    start, end = embed(token_id("<|object_ref_start|>")), embed(token_id("<|object_ref_end|>"))
    results = []
    for index, window in enumerate(windows):
        audio = np.pad(window, (0, WINDOW_SAMPLES - len(window)))
        samples = torch.tensor(audio)[None, None]
        features = network.get_audio_features(samples, sample=False).pooler_output[0]
        logits = first_logits = feed(start, features, end)
        tokens = []
        while len(tokens) < max_tokens and (token := int(logits.argmax())) not in (chunk_end, eos):
            tokens.append(token)
            logits = feed(embed(token))
        feed(embed(chunk_end))
        results.append(Window(index, audio, features.numpy(), tokens, first_logits.numpy()))
    return results


def assert_same_windows(actual, expected):
    assert [window.tokens for window in actual] == [window.tokens for window in expected]
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours.features, theirs.features, atol=TOLERANCE, rtol=0)
        np.testing.assert_allclose(ours.first_logits, theirs.first_logits, atol=TOLERANCE, rtol=0)


_decoded = contextvars.ContextVar("decoded", default=None)
_logits = contextvars.ContextVar("logits", default=None)
_running = threading.local()


def _record_logits(module, inputs, output):
    if (logits := getattr(_running, "logits", None)) is not None:
        logits.append(output[0].float().numpy().copy())


@functools.cache
def _hook(head):
    head.register_forward_hook(_record_logits)


class Spy:
    """Watches an engine from outside. Make it before any stream opens.

    Attributes:
        streams: For each recognizer, in the order opened, its committed `Window`s: those it
            settled, and those of the guess that each `finish` took.
        windows: Every window that was decoded to the end, guesses and `decode` included.
        steps: How many forward passes of the language model those took.
    """

    def __init__(self, engine):
        self.streams, self.windows, self.steps = [], [], 0
        self._audio = {}
        _hook(engine.checkpoint.network.lm_head)
        _wrap(engine, "open", self._open)
        _wrap(engine.thread, "run", self._run)
        _wrap(engine.encoder, "encode", self._encode)
        _wrap(engine.decoder, "session", self._session)

    @property
    def contexts(self):
        """The committed windows of every stream, in one list for each context."""
        contexts = []
        for window in (window for stream in self.streams for window in stream):
            if window.index == 0:
                contexts.append([])
            contexts[-1].append(window)
        return contexts

    def _open(self, open_stream, options):
        recognizer, committed, guessed = open_stream(options), [], []
        self.streams.append(committed)

        async def commit_window(call, window):
            result, windows = await _collect(_decoded, call(window))
            committed.extend(windows)
            guessed.clear()
            return result

        async def decode_tail(call, tail, priority):
            result, guessed[:] = await _collect(_decoded, call(tail, priority))
            return result

        def finish(call):
            call()
            committed.extend(guessed)
            guessed.clear()

        for wrapper in (commit_window, decode_tail, finish):
            _wrap(recognizer, wrapper.__name__, wrapper)
        return recognizer

    async def _run(self, run, work, priority):
        logits = _logits.get()

        def watched():
            _running.logits = logits
            return work()

        return await run(watched, priority)

    async def _encode(self, encode, audio, priority):
        item = await encode(audio, priority)
        self._audio[item.id] = audio.copy()
        return item

    def _session(self, open_session):
        session = open_session()
        _wrap(session, "generate", self._generate)
        return session

    async def _generate(self, generate, request):
        items = [item for item in request.history if isinstance(item, AudioItem)]
        audio, features = self._audio.pop(items[-1].id), items[-1].features.float().numpy()
        tokens, logits = await _collect(_logits, generate(request))
        window = Window(len(items) - 1, audio, features, list(tokens), logits[0])
        self.steps += len(logits)
        self.windows.append(window)
        if (decoded := _decoded.get()) is not None:
            decoded.append(window)
        return tokens


def _wrap(owner, name, wrapper):
    setattr(owner, name, functools.partial(wrapper, getattr(owner, name)))


async def _collect(variable, call):
    """Return the call's result, and what it appended to the list in `variable`."""
    token = variable.set(collected := [])
    try:
        return await call, collected
    finally:
        variable.reset(token)
