"""Made-up voice embeddings, about as noisy as CAM++'s."""

import numpy as np

from livekit_vibeasr.core.audio import to_samples
from livekit_vibeasr.core.protocol import ModelInfo, Ready, Segment, VoiceCalibration
from livekit_vibeasr.core.voices import VoiceTracker

SIZE = 192
CALIBRATION = VoiceCalibration(noise_s=1.0, noise=0.0, same_voice=0.82, same_name=0.75)


def unit(vector):
    return vector / np.linalg.norm(vector)


def ready(encoder, calibration=CALIBRATION):
    model = ModelInfo(name="m", languages=(), labels=True, word_times=False, keyterms=False)
    return Ready(model=model, voice_encoder=encoder, voice_calibration=encoder and calibration)


class Microphone:
    """Makes segments, and has a tracker for them. Two people's true voices have cosine `alike`."""

    def __init__(self, alike=0.2, enrolled=(), encoder="test"):
        self.alike = alike
        self.rng = np.random.default_rng(0)
        self.clock = 0
        self.tracker = VoiceTracker(enrolled)
        self.tracker.connected(ready(encoder))

    def say(self, person, label=None, *, seconds=2.0, context=0, gap_s=0.3, text=None):
        """`person` is a letter, or None for a segment without an embedding. Words never recur."""
        start = self.clock + to_samples(gap_s)
        self.clock = start + to_samples(seconds)
        embedding = person and tuple(unit(self._voice(person) + self._noise(seconds)).tolist())
        return Segment(
            text=text or "".join(f"w{start}x{n} " for n in range(round(3 * seconds) + 2)) + "end. ",
            start=start,
            end=self.clock,
            label=label,
            context=context,
            embedding=embedding,
        )

    def ids(self, *segments, learn=True):
        """Assign one utterance, and return its ids' numbers as a string."""
        return "".join(voice.id[1:] for voice in self.tracker.assign(segments, learn=learn))

    def one_by_one(self, segments):
        return "".join(self.ids(segment) for segment in segments)

    def _voice(self, person):
        own, shared = (unit(np.random.default_rng(n).normal(size=SIZE)) for n in (ord(person), 1))
        own = unit(own - (own @ shared) * shared)
        return np.sqrt(self.alike) * shared + np.sqrt(1 - self.alike) * own

    def _noise(self, seconds):
        return unit(self.rng.normal(size=SIZE)) * np.sqrt(CALIBRATION.noise_s / seconds)
