"""A stand-in for VibeVoice that writes a recording's reference words under unreliable labels."""

from collections import Counter
from difflib import SequenceMatcher

import numpy as np

from livekit_vibeasr.core.audio import to_pcm, to_samples
from livekit_vibeasr.core.protocol import ModelInfo
from livekit_vibeasr.engines.base import Capacity, Counters, Decoded, Vitals
from livekit_vibeasr.engines.vibevoice.labels import LabelParser

CHUNK_SAMPLES = 70_400
WINDOW_SAMPLES = 83_200
FAULTS = ("none", "collapse", "swap", "restart", "all")


class LabelledEngine:
    """Knows one recording, and writes each word in the chunk that holds the word's middle.

    Faults:
        collapse: Everyone has label 0.
        swap: The labels rotate after every fourth reference segment.
        restart: A new context, numbered from 0 again, starts after every third chunk.
        all: Swaps and restarts, and every other context collapses.
    """

    interim_rest = 1.0
    capacity, counters, vitals = Capacity(), Counters(), Vitals()
    info = ModelInfo(
        name="labelled", languages=("en",), labels=True, word_times=False, keyterms=False
    )

    def __init__(self, audio, reference, fault):
        self.recording = to_pcm(audio).tobytes()
        self.fault = fault
        self._found_at = 0
        self.words = sorted(_timed_words(reference))

    def open(self, options):
        return _Recognizer(self)

    async def aclose(self):
        pass

    def locate(self, audio):
        """None for audio that the server has altered, to try wordless speech again."""
        pcm = to_pcm(audio)
        peak = max(0, int(np.abs(audio).argmax()) - 100)
        pattern = pcm[peak : peak + 200].tobytes()
        # A long recording is searched from near the last place first.
        at = self.recording.find(pattern, max(0, self._found_at - 4 * WINDOW_SAMPLES))
        if at < 0 and (at := self.recording.find(pattern)) < 0:
            return None
        self._found_at = at
        return at // 2 - peak


def _timed_words(reference):
    """Yield (middle, segment number, speaker, text). Every word of a segment takes as long."""
    for number, row in enumerate(reference):
        words = row["words"].split()
        step_s = (row["end_time"] - row["start_time"]) / len(words)
        for index, word in enumerate(words):
            yield (
                to_samples(row["start_time"] + (index + 0.5) * step_s),
                number,
                row["speaker"],
                word,
            )


class _Recognizer:
    window_samples = WINDOW_SAMPLES

    def __init__(self, engine):
        self._engine = engine
        self._state = self._guessed = (LabelParser(), (), 0)

    async def commit_window(self, window):
        self._state, segments = self._read(self._state, window, range(CHUNK_SAMPLES))
        self._guessed = self._state
        return Decoded(segments, CHUNK_SAMPLES)

    async def decode_tail(self, tail, priority):
        state, segments = self._state, ()
        for start in range(0, len(tail), CHUNK_SAMPLES):
            covered = range(start, min(start + CHUNK_SAMPLES, len(tail)))
            state, more = self._read(state, tail, covered)
            segments += more
        self._guessed = state
        return Decoded(segments, len(tail))

    def finish(self):
        self._state = self._guessed

    def set_keyterms(self, keyterms):
        pass

    def close(self):
        pass

    def _read(self, state, audio, covered):
        parser, speakers, num_chunks = state
        fault = self._engine.fault
        if num_chunks == 3 and fault in ("restart", "all"):
            parser, speakers, num_chunks = LabelParser(parser.context + 1), (), 0
        collapsed = fault == "collapse" or (fault == "all" and parser.context % 2)
        text, current = "", parser.label
        for middle, number, speaker, word in self._words(audio):
            if middle in covered:
                speakers += (speaker,) * (speaker not in speakers)
                label = speakers.index(speaker)
                if fault in ("swap", "all"):
                    label = (label + number // 4) % max(2, len(speakers))
                label = 0 if collapsed else label
                text += f"{word} " if label == current else f"\n Speaker {label}:{word} "
                current = label
        parser, segments = parser.feed(text.encode(), covered)
        return (parser, speakers, num_chunks + 1), segments

    def _words(self, audio):
        if not audio.any() or (offset := self._engine.locate(audio)) is None:
            return []
        return [(middle - offset, *rest) for middle, *rest in self._engine.words]


def right_speaker(reference, said):
    """Return how many reference words are under the right voice, and how many there are.

    `said` is a list of (voice id, text). Voices and speakers are paired one to one, greedily.
    """
    truth = [(speaker, word) for _, _, speaker, word in sorted(_timed_words(reference))]
    heard = [(voice, word) for voice, text in said for word in text.split()]
    matcher = SequenceMatcher(None, *([word for _, word in side] for side in (truth, heard)), False)
    pairs = Counter(
        (truth[first + step][0], heard[second + step][0])
        for first, second, size in matcher.get_matching_blocks()
        for step in range(size)
    )
    taken, right = set(), 0
    for pair, count in pairs.most_common():
        if taken.isdisjoint(pair):
            taken.update(pair)
            right += count
    return right, len(truth)
