"""Real voices and the real voice encoder, from the listener to the server and back."""

import itertools
import json
import re
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from livekit.agents import APIError

from benchmarks import conversations
from benchmarks.compose import read_audio
from examples import shared_microphone
from livekit_vibeasr import STT
from livekit_vibeasr.client.enrolment import hear_voice, load_voices, save_voice
from livekit_vibeasr.client.servers import Endpoint
from livekit_vibeasr.core.audio import to_pcm, to_samples
from livekit_vibeasr.engines.voices import load_speaker_embedder
from livekit_vibeasr.notes.finisher import Finisher
from livekit_vibeasr.notes.store.folder import MeetingFolder
from tests.notes.support import journal_of, recorded
from tests.support.labelled import LabelledEngine, right_speaker
from tests.support.parakeet import parakeet
from tests.support.serving import serve, tone_stt, transcribe
from tests.support.tones import ToneEngine, say
from tests.support.vibevoice import load_miniature
from tests.support.voices import speaker_embedder


async def listen(engine, audio, **options):
    async with serve(engine, load_speaker_embedder=speaker_embedder) as server:
        stt = STT(url=server.url, shared_mic=True, interim_results=False, **options)
        return await transcribe(stt, {"table": to_pcm(audio)})


def clip(golden, name):
    """Return a synthetic clip's audio and reference."""
    reference = [
        turn | {"start_time": turn["start"], "end_time": turn["end"], "words": turn["text"]}
        for turn in json.loads((golden / "clips/turns.json").read_bytes())[name]
    ]
    return read_audio(golden / "clips" / name), reference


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
    for call in conversations.close_turns(data / "speech/bank-calls"):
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


@pytest.mark.parametrize(
    ("voice_model", "name"), [("resemblyzer", "Ana Lima"), (None, "table (S0)")]
)
async def test_a_voice_enrolled_with_the_first_release_is_named_or_explained(
    golden, caplog, voice_model, name
):
    """The voiceprint is of the first synthetic voice in meeting.wav."""
    folder = Path(__file__).parent / "client/voices-v1"
    audio, reference = clip(golden, "hotwords.wav")
    embedder = speaker_embedder(voice_model)
    engine = LabelledEngine(audio, reference, "collapse")
    async with serve(engine, load_speaker_embedder=lambda: embedder) as server:
        stt = STT(url=server.url, shared_mic=True, voices=folder)
        heard = await transcribe(stt, {"table": to_pcm(audio)})

    assert [person.name for person in load_voices(folder)] == ["Ana Lima"]
    assert heard[0].speaker.name == name and heard[-1].speaker.name != "Ana Lima"
    assert ("Ana Lima cannot be named" in caplog.text) == (voice_model is None)


@pytest.mark.parametrize(("num_speakers", "expected"), [(None, "010"), (1, "0")])
async def test_the_minutes_find_the_people_and_keep_to_their_number(
    golden, tmp_path, num_speakers, expected
):
    audio, reference = clip(golden, "meeting.wav")
    engine = LabelledEngine(audio, reference, "collapse")
    async with serve(engine, load_speaker_embedder=speaker_embedder) as server:
        stt = STT(url=server.url, shared_mic=True, num_speakers=num_speakers)
        folder = await recorded(stt, tmp_path, {"table": to_pcm(audio)})
        with MeetingFolder.open(folder) as meeting:  # As `vibeasr minutes` would, later.
            minutes = await Finisher(STT(url=server.url)).finish(meeting)

    assert minutes.status == "final" and not any(line.live for line in minutes.lines)
    for lines in (journal_of(folder).finals, [line.utterance for line in minutes.lines]):
        ids = (said.speaker.id[-1] for said in lines)
        assert "".join(key for key, _ in itertools.groupby(ids)) == expected


async def test_a_server_that_sends_no_calibration_is_refused_for_a_shared_microphone(golden):
    old = SimpleNamespace(name="resemblyzer-0.1.4", calibration=None)
    async with serve(ToneEngine(), load_speaker_embedder=lambda: old) as server:
        with pytest.raises(APIError, match="upgrade it"):
            await transcribe(tone_stt(server.url, shared_mic=True), {"table": say("one")})


async def test_a_server_without_its_encoder_still_serves_personal_tracks(tmp_path):
    load = partial(load_speaker_embedder, str(tmp_path / "absent.pt"))
    async with serve(ToneEngine(), load_speaker_embedder=load) as server:
        with pytest.raises(APIError, match="VIBEASR_VOICE_MODEL"):
            await transcribe(tone_stt(server.url, shared_mic=True), {"table": say("one")})
        (final,) = await transcribe(tone_stt(server.url), {"ana": say("one")})

    assert final.text == "one"


@pytest.mark.parametrize("num_speakers", [0, 33, 2.5, "2", True])
def test_a_bad_number_of_people_is_refused(num_speakers):
    with pytest.raises(ValueError, match="whole number from 1 to 32"):
        STT(shared_mic=True, num_speakers=num_speakers)


async def test_the_example_prints_each_voice(golden, monkeypatch, capsys):
    path = golden / "clips/meeting.wav"
    engine = LabelledEngine(*clip(golden, path.name), "collapse")
    async with serve(engine, load_speaker_embedder=speaker_embedder) as server:
        monkeypatch.setenv("VIBEASR_URL", server.url)
        await shared_microphone.transcribe(path, None)

    assert re.findall(r"Table \((S\d)\): (\w+)", capsys.readouterr().out) == [
        ("S0", "Good"),
        ("S1", "Yes"),
        ("S0", "Great"),
    ]
