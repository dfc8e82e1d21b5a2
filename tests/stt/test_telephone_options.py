"""`replace`, `numerals` and a changing `endpoint_s`, through a real socket."""

import contextlib

import pytest

from livekit_vibeasr import STT, RoomListener, Speaker
from tests.support.listening import Heard
from tests.support.serving import serve, tone_stt, until
from tests.support.streams import Recorded
from tests.support.tones import ToneEngine, frames, script

OPTIONS = {"replace": {"Good Morning": "G'day"}, "numerals": True}
SPEECH = script(0.5, "good morning four one one two please")
WRITTEN = "G'day 4112 please"


async def test_interims_preflights_finals_and_their_words_are_rewritten():
    async with (
        serve(ToneEngine()) as server,
        Recorded(tone_stt(server.url, **OPTIONS).stream()) as heard,
    ):
        heard.push(SPEECH)
        await until(lambda: any(text.startswith("G'day 411") for text in heard.texts("interim")))
        heard.push(script(0.3))
        await heard.wait_for("preflight", WRITTEN)
        [final] = await heard.finish()

    assert (final.text, final.words) == (WRITTEN, WRITTEN.split())
    number = final.words[1]
    assert (number.start_time, number.end_time) == pytest.approx((0.98, 1.9), abs=0.03)


@pytest.mark.parametrize("word_times", [True, False])
async def test_recognize_and_a_listener_rewrite_too(word_times):
    async with serve(ToneEngine(word_times=word_times)) as server:
        stt = tone_stt(server.url, **OPTIONS)
        event = await stt.recognize(list(frames(SPEECH)))
        async with contextlib.aclosing(RoomListener(stt)) as listener:
            heard = Heard(listener)
            await listener.play({Speaker("ana", "Ana"): SPEECH})

    assert event.alternatives[0].text == heard.text("Ana") == WRITTEN


def test_a_language_without_numerals_is_refused_and_changes_nothing():
    stt = STT(numerals=True)

    with pytest.raises(ValueError, match="numerals=True needs"):
        stt.update_options(language="zh", endpoint_s=2)
    with pytest.raises(ValueError, match="endpoint_s"):
        stt.update_options(endpoint_s=0)

    assert (stt.options.language, stt.options.endpoint_s) == ("en", 0.5)


async def test_the_endpoint_changes_on_an_open_stream_without_a_new_connection():
    engine = ToneEngine()
    async with serve(engine) as server:
        stt = tone_stt(server.url, numerals=True)
        async with Recorded(stt.stream()) as heard:
            heard.push(script("hello", 0.6))
            await heard.wait_for("final", "hello")
            stt.update_options(endpoint_s=2.0)
            heard.push(script("four one", 1.5, "one two", 2.1))
            await heard.wait_for("final", "4112")
            stt.update_options(endpoint_s=0.5)
            heard.push(script("yes", 0.6, "bye"))
            finals = await heard.finish()

    assert [final.text for final in finals] == ["hello", "4112", "yes", "bye"]
    assert len(engine.streams) == 1


async def test_the_endpoint_changes_on_a_listeners_open_track():
    engine = ToneEngine()
    async with serve(engine) as server:
        stt = tone_stt(server.url)

        def call():
            yield script("hello", 4.0)
            stt.update_options(endpoint_s=2.0)
            yield script("four one", 1.5, "one two")

        async with contextlib.aclosing(RoomListener(stt)) as listener:
            heard = Heard(listener)
            await listener.play({Speaker("ana", "Ana"): call()})

    assert [final.text for final in heard.finals] == ["hello", "four one one two"]
    assert len(engine.streams) == 1
