import numpy as np
import pytest

from benchmarks.compose import read_audio
from livekit_vibeasr.core.audio import to_samples
from livekit_vibeasr.core.protocol import Segment
from livekit_vibeasr.engines.base import Priority
from livekit_vibeasr.engines.voices.embedder import SegmentEmbedder
from tests.support.voices import speaker_embedder


@pytest.fixture(scope="module")
def meeting(golden):
    return read_audio(golden / "clips/meeting.wav")


async def embed(audio, start_s, end_s, embedder=None):
    audio = audio[to_samples(start_s) : to_samples(end_s)]
    segment = Segment(text="word", start=0, end=len(audio), label=3, context=7)
    (piece,) = await (embedder or speaker_embedder()).annotate([segment], audio, Priority.FINAL)
    assert (piece.text, piece.label, piece.context) == ("word", 3, 7)
    return piece.embedding


async def test_a_voice_is_nearer_to_itself_than_to_another(meeting):
    first, other, again = [await embed(meeting, *span) for span in [(0, 3.6), (4, 8.3), (8.8, 11)]]

    assert np.linalg.norm(first) == pytest.approx(1, abs=0.01)
    assert np.dot(first, again) > 0.75 > np.dot(first, other)


async def test_loudness_does_not_change_an_embedding(meeting):
    assert np.dot(await embed(meeting, 0, 3.6), await embed(meeting / 30, 0, 3.6)) > 0.99


async def test_silence_and_a_scrap_of_speech_get_no_embedding(meeting):
    assert await embed(meeting * 0, 0, 2) is None
    assert await embed(meeting, 0.4, 0.6) is None


async def test_another_encoder_can_stand_in(meeting):
    class Durations:
        name = "durations"

        def embed(self, clips):
            return np.array([[len(clip) / to_samples(1)] for clip in clips])

    embedder = SegmentEmbedder(Durations())

    assert embedder.name == "durations"
    (speech_s,) = await embed(meeting, 8.3, 11.2, embedder)
    assert 1.5 < speech_s < 2.2  # the sentence, without the silence around it
