"""Real voices and the real voice encoder, from the listener to the server and back."""

import itertools
import json
import re

import pytest

from benchmarks import conversations
from benchmarks.compose import read_audio
from examples import shared_microphone
from livekit_vibeasr import STT
from livekit_vibeasr.client.enrolment import hear_voice, save_voice
from livekit_vibeasr.client.servers import Endpoint
from livekit_vibeasr.core.audio import to_pcm, to_samples
from tests.support.labelled import LabelledEngine, right_speaker
from tests.support.parakeet import parakeet
from tests.support.serving import serve, transcribe
from tests.support.vibevoice import load_miniature
from tests.support.voices import speaker_embedder


async def listen(engine, audio, **options):
    async with serve(engine, load_speaker_embedder=speaker_embedder) as server:
        stt = STT(url=server.url, shared_mic=True, interim_results=False, **options)
        return await transcribe(stt, {"table": to_pcm(audio)})


def turns(heard):
    return [
        (voice, " ".join(said.text for said in run))
        for voice, run in itertools.groupby(heard, lambda said: said.speaker.voice)
    ]


@pytest.mark.parametrize("options", [{"vad": None}, {"endpoint_s": 2.0}], ids=["chunks", "vad"])
async def test_the_miniature_keeps_its_speakers_with_embeddings_on(golden, options):
    engine = load_miniature()
    try:
        heard = await listen(engine, read_audio(golden / "clips/meeting.wav"), **options)
    finally:
        await engine.aclose()

    assert turns(heard) == [
        ("S0", "Good morning everyone, shall we start with the release plan?"),
        ("S1", "Yes. The build passed last night, so we can ship on Thursday."),
        ("S0", "Great, I will tell the support team."),
    ]


async def test_parakeet_tells_voices_apart_inside_one_utterance(golden):
    audio = read_audio(golden / "clips/meeting.wav")

    heard = turns(await listen(parakeet(), audio, endpoint_s=2.0))

    assert [(voice, text.split()[-1].strip(".?")) for voice, text in heard] == [
        ("S0", "plan"),
        ("S1", "Thursday"),
        ("S0", "team"),
    ]


async def test_words_reach_their_speaker_under_labels_that_collapse_swap_and_restart(data):
    right = total = 0
    for call in conversations.close_turns(data / "speech/bank-calls")[:4]:
        heard = await listen(LabelledEngine(call.audio, call.reference, "all"), call.audio)
        counts = right_speaker(call.reference, turns(heard))
        right, total = right + counts[0], total + counts[1]

    assert right / total >= 0.9


async def test_an_enrolled_voice_is_named_in_a_second_recording(data, tmp_path):
    folder = data / "speech/read-english"
    rows = [row for row in conversations.read_reference(folder) if 5 < row["end_time"] < 10]
    ana = [row for row in rows if row["speaker"] == rows[0]["speaker"]]
    stranger = next(row for row in rows if row not in ana)
    sample, meeting = (
        conversations.end_to_end("", conversations.with_audio(folder, chosen))
        for chosen in ([ana[0]], [stranger, ana[1]])
    )
    engine = LabelledEngine(sample.audio, sample.reference, "none")
    async with serve(engine, load_speaker_embedder=speaker_embedder) as server:
        endpoint = Endpoint.resolve(server.url)
        save_voice(tmp_path, await hear_voice("Ana", to_pcm(sample.audio), endpoint))
        with pytest.raises(ValueError, match="at least 3 s"):
            await hear_voice("Ben", to_pcm(sample.audio[: to_samples(2)]), endpoint)

    engine = LabelledEngine(meeting.audio, meeting.reference, "collapse")
    heard = await listen(engine, meeting.audio, voices=tmp_path)

    named = " ".join(said.text for said in heard if said.speaker.name == "Ana")
    assert named in ana[1]["words"] and len(named) > 0.8 * len(ana[1]["words"])
    assert len(list(tmp_path.iterdir())) == 1


async def test_the_example_prints_each_voice(golden, monkeypatch, capsys):
    path = golden / "clips/meeting.wav"
    reference = [
        turn | {"start_time": turn["start"], "end_time": turn["end"], "words": turn["text"]}
        for turn in json.loads((golden / "clips/turns.json").read_bytes())[path.name]
    ]
    engine = LabelledEngine(read_audio(path), reference, "collapse")
    async with serve(engine, load_speaker_embedder=speaker_embedder) as server:
        monkeypatch.setenv("VIBEASR_URL", server.url)
        await shared_microphone.transcribe(path, None)

    assert re.findall(r"Table \((S\d)\): (\w+)", capsys.readouterr().out) == [
        ("S0", "Good"),
        ("S1", "Yes"),
        ("S0", "Great"),
    ]
