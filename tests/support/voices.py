"""The real voice encoder, loaded at most once per test run."""

import functools

from livekit_vibeasr.engines.voices import load_speaker_embedder

speaker_embedder = functools.cache(load_speaker_embedder)
