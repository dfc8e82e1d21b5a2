"""Sound that the default VAD is unsure of, or would be without help."""

import json

import numpy as np
import pytest

from livekit_vibeasr import STT
from livekit_vibeasr.client.speech import find_speech
from livekit_vibeasr.client.vad import DefaultVAD
from livekit_vibeasr.core.audio import to_samples
from livekit_vibeasr.core.transcript import Spans
from livekit_vibeasr.media import read_audio
from tests.support.serving import serve
from tests.support.streams import finals_of
from tests.support.tones import ToneEngine


async def test_doubtful_sounds_in_music_do_not_reach_the_model(data, monkeypatch):
    jazz = np.concatenate(list(read_audio(data / "speech/non-speech/music-jazz.ogg")))

    async def count_utterances():
        engine = ToneEngine()
        async with serve(engine) as server:
            await finals_of(STT(url=server.url, interim_results=False), jazz)
        return engine.streams[0].finished

    with_doubt = await count_utterances()
    monkeypatch.setattr("livekit_vibeasr.client.speech.CERTAIN", 0.5)
    assert with_doubt < await count_utterances()


async def test_short_words_that_the_vad_stays_unsure_of_reach_the_model(data):
    folder, engine = data / "speech/bank-calls", ToneEngine()
    rows = json.loads((folder / "reference.json").read_bytes())
    answers = [row for row in rows if row["words"] in ("yes", "no", "bye")]
    async with serve(engine) as server:
        for row in answers:
            track = np.concatenate(
                list(read_audio(folder / f"{row['session_id']}.{row['speaker']}.flac"))
            )
            word = track[to_samples(row["start_time"] - 0.2) : to_samples(row["end_time"] + 0.2)]
            await finals_of(STT(url=server.url, interim_results=False), np.pad(word, to_samples(1)))
    assert sum(stream.finished for stream in engine.streams) == len(answers)


@pytest.mark.parametrize("loud_first", [False, True], ids=["alone", "after a loud voice"])
async def test_a_quiet_voice_is_found_and_cut_alike_every_time(golden, loud_first):
    clip = np.concatenate(list(read_audio(golden / "clips/meeting.wav")))
    loud, sentence = clip[: to_samples(3.6)], clip[to_samples(8.32) :]
    peak = 1000 if loud_first else 55  # -30 and -55 dBFS
    quiet = np.rint(sentence * (peak / np.abs(sentence).max())).astype(np.int16)
    pcm = np.concatenate([loud * loud_first, quiet, np.zeros(to_samples(1), np.int16)])

    first, second = [await find_speech([(0, pcm)], DefaultVAD(), 0.5) for _ in range(2)]

    assert Spans(each.span for each in first).covered_s(3.6 + 0.5, 3.6 + 2.68) > 1.9
    assert [each.span for each in first] == [each.span for each in second]
