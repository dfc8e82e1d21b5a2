"""The real voice encoder, loaded at most once per test run."""

import functools

from livekit_vibeasr.engines.voices import load_voice_printer

voice_printer = functools.cache(load_voice_printer)
