"""Cut connections and killed servers change no final. `-rP` shows the figures."""

import asyncio
import contextlib
import itertools
import random

import numpy as np
import pytest
from livekit.agents import APIConnectOptions

from benchmarks import conversations
from benchmarks.compose import read_audio
from livekit_vibeasr import STT, RoomListener, Speaker
from livekit_vibeasr.core.audio import to_pcm, to_samples
from tests.support.labelled import LabelledEngine
from tests.support.listening import Heard
from tests.support.serving import free_port, retry_at_once, serve, tone_stt, transcribe, until
from tests.support.streams import Recorded
from tests.support.tones import WORDS, ToneEngine, script, silence
from tests.support.voices import speaker_embedder

from .process import server_process
from .proxy import Proxy

pytestmark = pytest.mark.timeout(900)
slow = pytest.mark.slow
PATIENT = APIConnectOptions(max_retry=1000, retry_interval=0.005, timeout=60, liveness_timeout=60)


@pytest.fixture
def no_rest(monkeypatch):
    retry_at_once(monkeypatch)


def budgets(seed, most_up, most_down=1500):
    """Each cuts one direction: inside a handshake, a packet of audio or a result."""
    rng = random.Random(seed)
    while True:
        up = rng.randint(1, rng.choice([600, most_up, most_up]))
        yield (up, float("inf")) if rng.random() < 0.5 else (most_up, rng.randint(1, most_down))


def talk(seed, count, words=WORDS):
    """Return sentences, and their audio."""
    rng = random.Random(seed)
    sentences = [" ".join(rng.choices(words, k=rng.randint(1, 12))) for _ in range(count)]
    return sentences, script(*(p for s in sentences for p in (rng.uniform(0.6, 1.0), s)), 0.6)


def facts(finals):
    """In each track's own order, with everything but ids and what depends on the moment."""
    by_track = sorted(finals, key=lambda u: u.track_id)
    return [(u.speaker.id, u.text, u.start_s, u.end_s, u.words) for u in by_track]


async def assert_cuts_change_nothing(server, make_stt, recordings, cuts, count):
    """Play the recordings again and again, until every cut has been made."""
    calm = facts(await transcribe(make_stt(server.url), recordings))
    async with Proxy(server.url) as proxy:
        while proxy.cuts < count:
            proxy.budgets = itertools.islice(cuts, count - proxy.cuts)
            assert facts(await transcribe(make_stt(proxy.url), recordings)) == calm
    print(f"{proxy.cuts} cuts; {len(calm)} finals a run")
    return calm


def meeting(golden, times):
    """The miniature's clips, one after another."""
    clips = [read_audio(golden / f"clips/{name}.wav") for name in ("meeting", "hotwords")]
    return np.concatenate([part for clip in clips for part in (to_pcm(clip), silence(1))] * times)


@pytest.mark.parametrize("count", [12, pytest.param(200, marks=slow)])
async def test_cuts_change_no_final_of_a_listener(count, no_rest):
    (ana, ana_pcm), (ben, ben_pcm) = talk(1, count // 4, WORDS[:8]), talk(2, count // 4, WORDS[12:])
    async with serve(ToneEngine(window_s=2.0)) as server:
        recordings, cuts = {"ana": ana_pcm, "ben": ben_pcm}, budgets(0, 150_000)
        calm = await assert_cuts_change_nothing(server, tone_stt, recordings, cuts, count)
    assert [text for _, text, *_ in calm] == ana + ben


async def test_a_recording_survives_a_cut_in_its_first_handshake(no_rest):
    async with (
        serve(ToneEngine()) as server,
        Proxy(server.url, [(10, 10**6), (10**6, 10)] * 2) as proxy,
    ):
        (final,) = await transcribe(tone_stt(proxy.url), {"ana": script("hello")})
    assert (final.text, proxy.cuts) == ("hello", 4)


@pytest.mark.parametrize("options", [{}, {"vad": None}], ids=["vad", "no vad"])
@pytest.mark.parametrize("count", [6, pytest.param(50, marks=slow)])
async def test_cuts_change_no_word_of_a_plain_stream(count, options):
    sentences, pcm = talk(3, count)
    async with (
        serve(ToneEngine(window_s=2.0)) as server,
        Proxy(server.url, itertools.islice(budgets(1, 150_000), count)) as proxy,
        Recorded(tone_stt(proxy.url, **options).stream(conn_options=PATIENT)) as heard,
    ):
        heard.push(pcm, seconds=0.1)
        finals = await heard.finish()
    assert proxy.cuts == count
    assert " ".join(final.text for final in finals) == " ".join(sentences)
    edges = [kind for kind in heard.order if kind in ("start", "end")]
    assert edges == ["start", "end"] * (len(edges) // 2)


@slow
async def test_cuts_change_no_final_of_the_miniature(golden, no_rest):
    from tests.support.vibevoice import load_miniature

    async with contextlib.aclosing(load_miniature()) as engine, serve(engine) as server:
        recordings, cuts = {"ana": meeting(golden, 2)}, budgets(2, 250_000)
        calm = await assert_cuts_change_nothing(server, lambda u: STT(url=u), recordings, cuts, 200)
    assert len(calm) >= 8


@slow
@pytest.mark.parametrize("fault", ["none", "all"])
async def test_cuts_change_no_speaker_on_a_shared_microphone(data, no_rest, fault):
    call = conversations.close_turns(data / "speech/bank-calls")[0]
    engine = LabelledEngine(call.audio, call.reference, fault)

    async def speakers(url):
        stt = STT(url=url, shared_mic=True, interim_results=False)
        finals = await transcribe(stt, {"table": to_pcm(call.audio)})
        return [(u.speaker.voice, word) for u in finals for word in u.text.split()]

    async with (
        serve(engine, load_speaker_embedder=speaker_embedder) as server,
        Proxy(server.url) as proxy,
    ):
        calm, cuts = await speakers(server.url), budgets(3, 400_000, 30_000)
        while proxy.cuts < 200:
            proxy.budgets = itertools.islice(cuts, 200 - proxy.cuts)
            assert await speakers(proxy.url) == calm
    print(f"{proxy.cuts} cuts; {len(calm)} words a run")
    assert len({voice for voice, _ in calm}) == 2


@slow
@pytest.mark.parametrize("model", ["tones", "miniature"])
async def test_killing_the_server_ten_times_changes_no_final(model, golden):
    port, rng = free_port(), random.Random(0)
    url = f"ws://127.0.0.1:{port}"
    stt, pcm = (
        (tone_stt(url), talk(4, 120)[1]) if model == "tones" else (STT(url=url), meeting(golden, 6))
    )
    async with contextlib.aclosing(RoomListener(stt)) as listener:
        heard, playing = Heard(listener), None
        for _ in range(10):
            async with server_process(model, port):
                playing = playing or asyncio.create_task(listener.play({Speaker("a", "a"): pcm}))
                enough = len(heard.finals) + 1
                await until(lambda enough=enough: len(heard.finals) >= enough, 120)
                await asyncio.sleep(rng.uniform(0, 0.1))
                assert not playing.done()
        async with server_process(model, port):
            await playing
            calm = await transcribe(stt, {"a": pcm})
    print(f"{len(calm)} finals")
    assert facts(heard.finals) == facts(calm)


@slow
async def test_a_listener_rides_out_a_minute_without_a_server():
    port, (sentences, pcm) = free_port(), talk(5, 32)
    async with contextlib.aclosing(RoomListener(tone_stt(f"ws://127.0.0.1:{port}"))) as listener:
        heard, feed = Heard(listener), listener.add_track(Speaker("ana", "Ana"), "track")

        async def speak():
            began_s = listener.now_s
            for step, start in enumerate(range(0, len(pcm), to_samples(0.04)), 1):
                await asyncio.sleep(began_s + 0.04 * step - listener.now_s)
                feed.push(pcm[start : start + to_samples(0.04)])

        async with server_process("tones", port):
            speaking = asyncio.create_task(speak())
            await until(lambda: len(heard.finals) == 2)
        await asyncio.sleep(60)
        async with serve(ToneEngine(), port):
            back_s = listener.now_s
            await until(lambda: heard.finals[-1].end_s > back_s - 5, 60)
            print(f"Caught up {listener.now_s - back_s:.1f} s after the server came back")
            await speaking
            await heard.wait_for("Ana", " ".join(sentences))
    assert not heard.events["gap"]
    assert [heard.finals[n].replayed for n in (1, 3, -1)] == [False, True, False]
