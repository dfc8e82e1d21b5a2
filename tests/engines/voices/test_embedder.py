import numpy as np
import pytest

from benchmarks.compose import read_audio
from livekit_vibeasr.core.audio import to_samples
from livekit_vibeasr.core.protocol import Segment, VoiceCalibration
from livekit_vibeasr.engines.base import Priority
from livekit_vibeasr.engines.voices.campplus import CamPlusPlus
from livekit_vibeasr.engines.voices.embedder import SegmentEmbedder
from tests.engines.voices.test_pieces import sound, timed
from tests.support.voices import campplus_weights, speaker_embedder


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
    assert np.dot(first, again) > 0.75 > 0.4 > np.dot(first, other)


async def test_loudness_does_not_change_an_embedding(meeting):
    assert np.dot(await embed(meeting, 0, 3.6), await embed(meeting / 30, 0, 3.6)) > 0.99


async def test_silence_and_a_scrap_of_speech_get_no_embedding(meeting):
    assert await embed(meeting * 0, 0, 2) is None
    assert await embed(meeting, 0.4, 0.6) is None


class Durations:
    """An encoder whose embedding is the clip's length."""

    name = "durations"
    calibration = VoiceCalibration(noise_s=1, noise=0, same_voice=0.7, same_name=0.8)

    def __init__(self):
        self.num_samples = 0

    def embed(self, clips):
        self.num_samples += sum(map(len, clips))
        return np.array([[len(clip) / to_samples(1)] for clip in clips])


async def test_another_encoder_can_stand_in(meeting):
    embedder = SegmentEmbedder(Durations())

    assert (embedder.name, embedder.calibration) == ("durations", Durations.calibration)
    (speech_s,) = await embed(meeting, 8.3, 11.2, embedder)
    assert 1.5 < speech_s < 2.2  # the sentence, without the silence around it


async def test_a_growing_utterance_is_embedded_about_once_and_its_final_is_unchanged():
    audio = sound(*((start_s, start_s + 1.6) for start_s in range(0, 12, 2)), seconds=12)
    words = [("word", start_s, start_s + 1.6) for start_s in range(0, 12, 2)]
    embedder = SegmentEmbedder(encoder := Durations())
    for end_s in np.arange(0.4, 12, 0.4):
        segment = timed(
            *((text, at_s, min(to_s, end_s)) for text, at_s, to_s in words if at_s < end_s)
        )
        await embedder.annotate([segment], audio[: to_samples(end_s)], Priority.INTERIM)

    final = await embedder.annotate([timed(*words)], audio, Priority.FINAL)

    assert [piece.embedded_samples for piece in final] == [to_samples(1.6)] * 6
    assert encoder.num_samples < to_samples(11)
    assert final == await SegmentEmbedder(Durations()).annotate(
        [timed(*words)], audio, Priority.FINAL
    )


async def test_cam_plus_plus_gives_the_embedding_of_a_reference_implementation(meeting):
    """The values are from kaldi-native-fbank and a PyTorch module of the published network."""
    (row,) = CamPlusPlus(campplus_weights()).embed([meeting[:86_000]])

    assert row[:6] == pytest.approx([-0.0402, -0.0340, -0.0027, 0.0113, -0.0708, 0.0371], abs=2e-3)
