"""Speech that a recogniser loses without a word of warning, through the VAD and the real Parakeet.

Each kind has a recorded file, and a second input made here from other audio.
"""

import asyncio
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from whisper_normalizer.basic import BasicTextNormalizer

from livekit_vibeasr import STT
from livekit_vibeasr.client import retry
from livekit_vibeasr.client.transcriber import transcribe
from livekit_vibeasr.core.audio import to_samples
from livekit_vibeasr.engines.parakeet.network import PRIMERS
from livekit_vibeasr.media import read_audio
from tests.support.parakeet import parakeet
from tests.support.serving import serve
from tests.support.tones import silence

DIGITS = "zero one two three four five six seven eight nine".split()
SYMPTOMS = "inquiries as to symptoms and time at which food or medicine was last taken"
RECORDED = {
    "very-quiet": "but a mob without any man at the head of it is beneath pitifulness",
    "quiet-after-loud": f"{SYMPTOMS} he has known her all her life and has a good influence",
    "vanishing-final": "all the kindness his discoveries could",
    "slow-digits": "seven zero zero two three",
    "repeated-digits": "the account number is four four four zero zero zero zero seven seven one$",
    "two-languages": f"{SYMPTOMS} esto parece tener sentido ya que en la tierra no se percibe su",
}
SENTENCE = "i will tell the support team"


def load(path):
    return np.concatenate(list(read_audio(path)))


async def hear(*parts, as_file=False, **options):
    async with serve(await asyncio.to_thread(parakeet)) as server:
        stt, pcm = STT(url=server.url, **options), np.concatenate([*parts, silence(0.6)])
        chosen = replace(stt.options, whole_utterances=as_file, recorded=True)
        result = await transcribe(pcm, chosen, stt.new_voice_tracker(), retry=retry.PLAYBACK)
    finals = result.finals
    text = re.sub(
        r"\d", lambda digit: f" {DIGITS[int(digit[0])]} ", " ".join(e.text for e in finals)
    )
    return " ".join(BasicTextNormalizer()(text).split())


def at_peak(pcm, dbfs):
    return np.rint(pcm * (32768 * 10 ** (dbfs / 20) / np.abs(pcm).max())).astype(np.int16)


@pytest.fixture(scope="module")
def sentence(golden):
    return load(golden / "clips/meeting.wav")[to_samples(8.32) :]


@pytest.fixture
def said(data):
    """Return the audio of the first segment with some words in a set of calls."""
    folder = data / "speech/bank-calls"
    rows = json.loads((folder / "reference.json").read_bytes())

    def cut(words):
        row = next(row for row in rows if row["words"] == words)
        track = load(folder / f"{row['session_id']}.{row['speaker']}.flac")
        return track[to_samples(row["start_time"] - 0.3) : to_samples(row["end_time"] + 0.2)]

    return cut


@pytest.mark.slow
@pytest.mark.parametrize("name", RECORDED)
async def test_a_recorded_file_gives_its_text(data, name):
    options = {"language": "en"} if name == "slow-digits" else {}
    options["as_file"] = name != "vanishing-final"

    assert re.search(RECORDED[name], await hear(load(data / f"inputs/{name}.flac"), **options))


async def test_a_very_quiet_speaker(sentence):
    assert SENTENCE in await hear(at_peak(sentence, -55))


async def test_a_quiet_voice_after_a_loud_one(golden, sentence):
    loud = at_peak(load(golden / "clips/meeting.wav")[: to_samples(3.6)], -1)

    assert f"release plan great {SENTENCE}" in await hear(
        loud, silence(0.5), at_peak(sentence, -30)
    )


async def test_speech_that_starts_and_ends_in_the_middle_of_a_word(sentence):
    assert "tell the support" in await hear(sentence[to_samples(0.7) : to_samples(2.5)])


async def test_a_given_language_holds_from_the_first_short_answer(said):
    assert await hear(said("debit card"), language="en") == "debit card"


async def test_a_digit_is_written_as_often_as_it_is_said():
    """The clip is Piper's en_US-ljspeech-medium voice."""
    clip = load(Path(__file__).with_name("clips") / "repeated-digits.opus")

    assert (await hear(clip, as_file=True)).split()[4:] == ["one"] * 3 + ["four"] * 3


@pytest.mark.slow
async def test_two_languages_in_one_breath(sentence):
    german = load(PRIMERS / "de.opus")[: -to_samples(0.2)]

    heard = await hear(german, at_peak(sentence[to_samples(0.45) :], -10))

    assert "wir haben heute viel arbeit" in heard
    assert SENTENCE in heard


async def test_the_default_language_bars_no_script():
    assert "сегодня у нас много работы" in await hear(load(PRIMERS / "ru.opus"))
