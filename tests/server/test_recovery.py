"""Speech for which an engine writes nothing, through the plugin and a real server."""

import asyncio

import pytest

from livekit_vibeasr import Speaker
from livekit_vibeasr.client.transcriber import Transcriber, transcribe
from livekit_vibeasr.core.audio import to_seconds
from livekit_vibeasr.core.protocol import Segment
from livekit_vibeasr.core.transcript import NO_WORDS, Gap
from livekit_vibeasr.engines.base import Decoded
from tests.support.serving import serve, tone_stt
from tests.support.streams import finals_of
from tests.support.tones import LoudnessVAD, ToneEngine, script

TEXT = "hello there one two three four five six seven eight nine ten yes no bye"


class ForgetfulEngine(ToneEngine):
    """`keep` takes the words of some audio and its length, and returns those to write."""

    def __init__(self, keep, confidence=None, **info):
        super().__init__(**info)
        self._keep, self._confidence = keep, confidence

    async def decode(self, audio, priority):
        heard = [w for each in (await super().decode(audio, priority)).segments for w in each.words]
        words = [
            word.model_copy(update={"confidence": self._confidence})
            for word in self._keep(heard, to_seconds(len(audio)))
        ]
        if self.info.word_times:
            return Decoded((Segment(**Segment.fields_of(words)),) if words else (), len(audio))
        segments = (Segment(text=f" {w.text}", start=w.start, end=w.end) for w in words)
        return Decoded(tuple(segments), len(audio))


async def hear(engine, text=TEXT):
    async with serve(engine) as server:
        stt = tone_stt(server.url)
        result = await transcribe(script(0.5, text, 1.0), stt.options, stt.new_voice_tracker())
    return " ".join(final.text for final in result.finals), [gap.reason for gap in result.gaps]


@pytest.mark.parametrize("word_times", [True, False])
async def test_words_skipped_in_the_middle_are_decoded_again_and_put_in_their_place(word_times):
    engine = ForgetfulEngine(
        lambda words, _: words[:2] + words[-3:] if len(words) == 15 else words,
        word_times=word_times,
    )

    assert await hear(engine) == (TEXT, [])


async def test_speech_that_fails_whole_again_is_decoded_in_halves():
    engine = ForgetfulEngine(lambda words, length_s: words if length_s < 3.5 else [])
    text, gaps = await hear(engine)

    assert (list(dict.fromkeys(text.split())), gaps) == (TEXT.split(), [])


async def test_speech_that_never_gets_words_is_a_gap_after_a_bounded_number_of_tries():
    engine = ForgetfulEngine(lambda words, _: [])

    assert await hear(engine) == ("", [NO_WORDS])
    assert len(engine.calls) <= 5
    assert all(recognizer.closed for recognizer in engine.streams[1:])


@pytest.mark.parametrize(("confidence", "text"), [(0.9, "no"), (0.2, "")])
async def test_a_short_sound_is_tried_again_and_only_a_confident_word_is_kept(confidence, text):
    engine = ForgetfulEngine(lambda words, length_s: words if length_s > 0.8 else [], confidence)

    assert await hear(engine, "no") == (text, [])


async def test_the_models_confidence_reaches_livekit():
    async with serve(ForgetfulEngine(lambda words, _: words, 0.75)) as server:
        (final,) = await finals_of(tone_stt(server.url), script(0.3, "yes please", 0.6))

    assert [final.confidence, *(word.confidence for word in final.words)] == [0.75] * 3


@pytest.mark.parametrize(("given", "sent"), [({}, None), ({"language": "en"}, "en")])
async def test_only_a_language_that_was_given_binds_the_model(given, sent):
    engine = ToneEngine()
    async with serve(engine) as server:
        (final,) = await finals_of(tone_stt(server.url, **given), script(0.3, "yes", 0.6))

    assert (engine.streams[0].options.language, final.language) == (sent, "en")


async def test_sound_after_a_vad_has_failed_is_a_gap():
    class BrokenVAD(LoudnessVAD):
        def stream(self):
            raise RuntimeError("broken")

    stt, events = tone_stt("ws://127.0.0.1:1", vad=BrokenVAD()), []
    transcriber = Transcriber(stt.options, stt.new_voice_tracker(), events.append)
    transcriber.push(script("yes"))
    await asyncio.sleep(0)
    transcriber.push(script("no"))
    for _ in range(2):
        await transcriber.aclose("the VAD failed")

    assert events == [Gap(Speaker("", ""), 0.0, 0.4, "", "the VAD failed")]
