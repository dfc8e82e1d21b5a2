import asyncio
import wave

import numpy as np
import pytest

from livekit_vibeasr.client.enrolment import load_voices
from livekit_vibeasr.core.audio import SAMPLE_RATE, to_pcm, to_samples
from tests.support.labelled import LabelledEngine
from tests.support.serving import free_port, serve
from tests.support.vibevoice import read_clip
from tests.support.voices import speaker_embedder

MEETING = read_clip("meeting.wav")
FIRST, SECOND = MEETING[: to_samples(3.8)], MEETING[to_samples(3.8) : to_samples(8.5)]
AGAIN = MEETING[to_samples(8.5) :]
ALONE = np.concatenate([FIRST, AGAIN])


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def record(folder, audio):
    with wave.open(str(path := folder / "sample.wav"), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(to_pcm(audio).tobytes())
    return path


@pytest.fixture
def add(vibeasr, home):
    async def run(name, audio, *options):
        row = {"speaker": "", "words": "la " * 40, "start_time": 0, "end_time": 12}
        engine = LabelledEngine(audio, [row], "none")
        async with serve(engine, load_speaker_embedder=speaker_embedder) as server:
            args = "voices", "add", name, record(home, audio), "--url", server.url, *options
            return await asyncio.to_thread(vibeasr, *args)

    return run


async def test_a_voice_is_added_listed_and_forgotten(vibeasr, add, home):
    assert (await add("Zoë Li", ALONE)).status == 0
    assert [person.name for person in load_voices("~/.vibeasr/voices")] == ["Zoë Li"]
    assert vibeasr("voices", "list").out.startswith("Zoë Li\t")

    assert vibeasr("voices", "forget", "zoë li").status == 0

    assert list((home / ".vibeasr/voices").iterdir()) == []
    assert "no voice called" in vibeasr("voices", "forget", "Zoë Li").error


async def test_a_voice_is_replaced_only_on_request(add, home):
    folder = "--voices", home / "team"
    await add("Ana", ALONE, *folder)
    before = load_voices(home / "team")

    assert "--replace" in (await add("Ana", SECOND, *folder)).error
    assert load_voices(home / "team") == before

    assert (await add("Ana", SECOND, *folder, "--replace")).status == 0
    (after,) = load_voices(home / "team")
    assert after != before[0]


@pytest.mark.parametrize(
    ("name", "audio", "message"),
    [
        ("Ana", AGAIN, "at least 3 s"),
        ("Ana", ALONE * 0, "0.0 s of speech"),
        ("Ana", MEETING, "more than one voice"),
        ("Ana", np.zeros(to_samples(61), np.float32), "over 60 s"),
        (" ", ALONE, "a name is one line"),
    ],
    ids=["short", "silent", "two people", "long", "nameless"],
)
async def test_a_bad_enrolment_says_why_and_stores_nothing(add, home, name, audio, message):
    assert message in (await add(name, audio)).error
    assert not (home / ".vibeasr").exists()


def test_a_server_that_is_not_there_is_one_line(vibeasr, home):
    url = f"ws://127.0.0.1:{free_port()}"

    assert (
        "cannot reach" in vibeasr("voices", "add", "Ana", record(home, ALONE), "--url", url).error
    )
