import asyncio
from itertools import pairwise

import jiwer
import numpy as np
import pytest
import torch
from transformers import ParakeetFeatureExtractor, ParakeetForTDT, ParakeetTDTConfig
from whisper_normalizer.basic import BasicTextNormalizer

from benchmarks.compose import read_audio
from benchmarks.conversations import read_reference
from livekit_vibeasr.core.audio import SAMPLE_RATE, to_samples, to_seconds
from livekit_vibeasr.core.protocol import Open, Word, join_text
from livekit_vibeasr.engines.base import Priority
from livekit_vibeasr.engines.parakeet import decoder, encoder
from livekit_vibeasr.engines.parakeet.encoder import EncoderCache, ParakeetEncoder
from livekit_vibeasr.engines.parakeet.int8 import Int8Linear
from livekit_vibeasr.engines.parakeet.vocabulary import ParakeetVocabulary, TimedToken
from tests.support.parakeet import parakeet

normalise = BasicTextNormalizer()


@pytest.fixture(scope="module")
def sentence(golden):
    """Spoken from 0.5 s to 2.68 s: "Great, I will tell the support team."."""
    return read_audio(golden / "clips/meeting.wav")[to_samples(8.32) :]


async def hear(audio, language=None, keyterms=()):
    recognizer = parakeet().open(Open(language=language, keyterms=keyterms))
    decoded = await recognizer.decode_tail(audio, Priority.FINAL)
    assert decoded.num_samples == len(audio)
    return decoded.segments


async def test_words_come_punctuated_and_timed(sentence):
    (segment,) = await hear(sentence)

    assert segment.text == "".join(f"{word.text} " for word in segment.words)
    assert segment.text.endswith("I will tell the support team. ")
    assert all(first.start < first.end <= second.start for first, second in pairwise(segment.words))
    assert all(0.5 < word.confidence <= 1 for word in segment.words[-4:])
    assert to_seconds(segment.start) == pytest.approx(0.5, abs=0.3)
    assert to_seconds(segment.end) == pytest.approx(2.68, abs=0.3)


async def test_a_very_quiet_speaker_is_heard(sentence):
    assert "tell the support team" in join_text(await hear(sentence / 1000))


@pytest.mark.parametrize(
    "audio", [np.zeros(SAMPLE_RATE), np.ones(1), np.ones(100)], ids=["zeros", "sample", "click"]
)
async def test_audio_that_cannot_hold_a_word_gives_none(audio):
    assert await hear(audio.astype(np.float32)) == ()


async def test_audio_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="at most 32 s"):
        await hear(np.ones(encoder.MAX_SAMPLES + 1, np.float32))


async def test_the_rate_of_tokens_is_capped(sentence, monkeypatch):
    monkeypatch.setattr(decoder, "MAX_TOKENS_PER_S", 1)

    assert 1 <= len(join_text(await hear(sentence)).split()) <= 3


async def test_a_cancelled_guess_changes_no_later_result(sentence):
    audio = sentence[: to_samples(1.6)]
    before = await hear(audio)
    doomed = asyncio.create_task(hear(np.tile(sentence, 10)))
    await asyncio.sleep(0.05)
    doomed.cancel()

    assert await hear(audio) == before != ()
    assert doomed.cancelled()


async def test_settled_words_and_the_rest_join_into_the_sentence(sentence):
    recognizer = parakeet().open(Open(settle_early=True))
    audio = np.pad(sentence, (0, to_samples(3.2)))[: to_samples(3.2)]

    settled = await recognizer.commit_window(audio)
    rest = await recognizer.decode_tail(audio[settled.num_samples :], Priority.FINAL)

    assert recognizer.window_samples < to_samples(5)
    assert settled.segments
    assert rest.segments
    heard = normalise(join_text([*settled.segments, *rest.segments]))
    assert heard.split() == "great i will tell the support team".split()


async def test_a_keyterm_is_written_where_it_is_said_and_nowhere_else(data):
    folder = data / "speech/read-english"
    row = next(
        row for row in read_reference(folder) if row["words"].lower() == "lobster a la newberg"
    )
    audio = read_audio(folder / f"{row['session_id']}.flac")

    heard = join_text(await hear(audio, keyterms=["Newburgh", "Nova", "\u4e2d\u6587"]))

    assert heard.startswith("Lobster")
    assert heard.endswith("Newburgh.")


@pytest.mark.parametrize(("name", "language"), [("read-english", "en"), ("read-european", "de-DE")])
async def test_real_speech_is_transcribed(data, name, language):
    folder = data / "speech" / name
    rows = read_reference(folder)
    rows = [row for row in rows if row.get("language", "en") == language[:2]]
    row = min((row for row in rows if row["end_time"] > 6), key=lambda row: row["end_time"])

    heard = await hear(read_audio(next(folder.glob(f"{row['session_id']}.*"))), language)

    assert jiwer.wer(normalise(row["words"]), normalise(join_text(heard))) <= 0.15


def test_a_language_bars_other_scripts_but_never_latin():
    vocabulary = ParakeetVocabulary(["<unk>", "▁the", "▁да", "▁ναι", "é", "7", "?"])

    assert vocabulary.foreign_tokens("LATIN") == [2, 3]
    assert vocabulary.foreign_tokens("CYRILLIC") == [3]


def test_punctuation_joins_its_word_without_lengthening_it():
    vocabulary = ParakeetVocabulary(["▁Hel", "lo", ".", "<unk>", "▁", "7"])
    tokens = [TimedToken(number, 10 * number, 10 * number + 5, 0.5) for number in range(6)]

    assert vocabulary.to_words(tokens) == [
        Word(text="Hello.", start=0, end=15, confidence=0.25),
        Word(text="7", start=40, end=55, confidence=0.5),
    ]


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_an_int8_layer_stays_close_to_the_original():
    generator = torch.Generator().manual_seed(0)
    weight, inputs = (torch.randn(rows, 64, generator=generator) for rows in (32, 5))
    expected = inputs @ weight.T + 1

    error = Int8Linear(weight, torch.ones(32))(inputs) - expected

    assert error.norm() < 0.03 * expected.norm()


@torch.inference_mode()
def test_the_encoder_equals_the_librarys_and_its_cache_stands_for_earlier_audio(monkeypatch):
    monkeypatch.setattr(encoder, "quantise", lambda *_, **__: None)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "subsampling_conv_channels": 4}
    config = {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.3, **sizes}
    model = ParakeetForTDT(ParakeetTDTConfig(encoder_config=config, decoder_hidden_size=8)).eval()
    ours = ParakeetEncoder(model, ParakeetFeatureExtractor(), lambda: None)
    audio = np.random.default_rng(0).normal(0, 0.05, to_samples(2)).astype(np.float32)

    whole, cache = ours.encode(audio, EncoderCache())
    rest, _ = ours.encode(audio[10 * encoder.FRAME_SAMPLES :], cache.up_to(10))

    expected = model.get_audio_features(ours._features(audio)).pooler_output[0]
    torch.testing.assert_close(whole, expected, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(rest, expected[10:], atol=1e-3, rtol=1e-3)
