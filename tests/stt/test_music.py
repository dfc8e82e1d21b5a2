"""Sound that the default VAD is unsure of."""

import numpy as np

from livekit_vibeasr import STT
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
    monkeypatch.setattr("livekit_vibeasr.stt.detector.CERTAIN", 0.5)
    assert with_doubt < await count_utterances()
