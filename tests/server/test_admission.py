"""Admission and scheduling. The simulated delays are in virtual time, so they are exact."""

import asyncio

import pytest

from livekit_vibeasr.core.protocol import Audio, Commit, Open
from livekit_vibeasr.engines.base import Capacity
from livekit_vibeasr.server import admission, scheduler
from livekit_vibeasr.server.admission import MIN_TALKERS
from tests.server.client import connected, probes, scrape
from tests.server.simulation import REQUESTS_PER_S, Person, admitted, crowd, p95, simulate
from tests.support.replica import PacedEngine
from tests.support.serving import serve, tone_stt, transcribe, until
from tests.support.tones import ToneEngine, say, script

SLOTS, COST_S = 6, 0.2
CAPACITY = round(scheduler.FULL_OCCUPANCY * SLOTS / COST_S / REQUESTS_PER_S)


def batching():
    return PacedEngine(SLOTS, COST_S)


def laptop():
    return PacedEngine(1, cost_s=0.6)


@pytest.mark.parametrize(
    "arrival",
    [{"over_s": 20}, {}, {"talks": (10, 100)}],
    ids=["one by one", "all at once", "silent until all are in"],
)
def test_offered_twice_its_capacity_the_admitted_streams_keep_their_delay(arrival):
    people = crowd(2 * CAPACITY, **arrival)
    simulate(batching(), 45, people)
    kept = admitted(people)
    assert 0.7 * CAPACITY <= len(kept) <= 1.25 * CAPACITY
    assert p95(kept) < 2 * COST_S
    assert not any(person.refused_at for person in people[: CAPACITY // 2])


@pytest.mark.parametrize("share", [0.1, 0.25, 0.5])
@pytest.mark.parametrize("talks_s", [15, 22], ids=["talking", "silent at first"])
def test_a_crowd_in_one_instant_does_not_slow_the_streams_admitted_earlier(share, talks_s):
    calm, crowded = (crowd(round(share * CAPACITY), over_s=3) for _ in range(2))
    newcomers = crowd(2 * CAPACITY, joins_s=15, talks=(talks_s, 100))
    simulate(batching(), talks_s + 20, calm)
    simulate(batching(), talks_s + 20, crowded, newcomers)
    assert admitted(crowded) == crowded
    for span in [(talks_s, talks_s + 8), (talks_s, talks_s + 20)]:
        assert p95(crowded, *span) <= 1.5 * p95(calm, *span)
    assert sum(person.connected for person in crowded + newcomers) >= 0.6 * CAPACITY


def test_a_crowd_does_not_fill_a_batch_so_far_that_earlier_streams_are_late():
    earlier = crowd(20, over_s=3)
    simulate(PacedEngine(64, 0.1, crowding_s=0.03), 25, earlier, crowd(160, joins_s=15))
    assert admitted(earlier) == earlier
    # A full batch would take 2 s.
    assert p95(earlier, 15) < 1.0


@pytest.mark.parametrize("already_talking", [0, 2])
@pytest.mark.parametrize(("talking", "silent"), [(20, 60), (50, 0)], ids=["20 rooms", "50 tracks"])
@pytest.mark.parametrize(("slots", "cost_s"), [(4, 0.06), (64, 0.6)])
def test_a_burst_that_fits_is_served_promptly(slots, cost_s, talking, silent, already_talking):
    talkers, listeners = crowd(talking, joins_s=10), crowd(silent, joins_s=10, talks=(0, 0))
    simulate(PacedEngine(slots, cost_s), 20, crowd(already_talking), talkers, listeners)
    assert admitted(talkers + listeners) == talkers + listeners
    assert p95(talkers) < cost_s + 0.1
    assert all(person.delays_s for person in talkers)


@pytest.mark.parametrize("cost_s", [0.6, 1.05])
def test_a_slow_card_with_free_slots_keeps_its_interims_and_refuses_nobody(cost_s):
    people = [*crowd(MIN_TALKERS), Person(joins_s=20)]
    metrics = simulate(PacedEngine(64, cost_s), 40, people)
    assert admitted(people) == people
    assert metrics.get_sample_value("vibeasr_interims_dropped_total") == 0
    assert all(person.interims >= len(person.delays_s) / 2 > 0 for person in people)


def test_within_its_capacity_nobody_is_refused_and_interims_pay_for_the_load():
    few, many = crowd(4, over_s=2), crowd(round(0.7 * CAPACITY), over_s=3)
    light, heavy = simulate(batching(), 30, few), simulate(batching(), 30, many)
    assert admitted(many) == many
    assert p95(many) < 1.7 * COST_S
    assert min(p.interims for p in few) > 2 * max(p.interims for p in many)
    dropped = [
        registry.get_sample_value("vibeasr_interims_dropped_total") for registry in (light, heavy)
    ]
    assert dropped[0] == 0 < dropped[1]


def test_silent_streams_cost_nothing_even_when_they_come_all_at_once():
    talkers, silent = crowd(CAPACITY // 2, over_s=3), crowd(400, joins_s=8, talks=(0, 0))
    simulate(batching(), 15, talkers, silent)
    assert len(admitted(talkers + silent)) == len(talkers) + 400


def test_whoever_was_refused_gets_in_when_the_talk_ends():
    people = crowd(2 * CAPACITY, talks=(0, 12))
    late = Person(joins_s=9)
    registry = simulate(batching(), 22, people, [late])
    assert late.refused_at
    assert late.delays_s
    assert all(person.connected for person in people)
    assert registry.get_sample_value("vibeasr_streams_shed_total") > 0


def test_an_engine_that_slows_with_its_batch_loses_interims_and_then_streams():
    def run(count):
        people = crowd(count, over_s=10)
        simulate(PacedEngine(64, 0.1, crowding_s=0.03), 30, people, max_delay_s=0.3)
        return people

    # Its finals average 0.4 s with 10 in a batch, which is 60 talkers without interims.
    within, beyond = run(35), run(120)
    assert admitted(within) == within
    assert 35 <= len(admitted(beyond)) < 90
    assert p95(admitted(beyond)) < 0.8


def test_a_server_that_is_short_of_cpu_sheds_talkers_too():
    people = crowd(80)
    metrics = simulate(PacedEngine(4, 0.01), 40, people, turn_s=0.1)
    assert metrics.get_sample_value("vibeasr_streams_shed_total") > 30
    assert p95(admitted(people)) < 1


def test_a_laptop_never_refuses_a_meeting_even_when_it_cannot_keep_up():
    talkers, listeners = crowd(MIN_TALKERS - 1), crowd(30, over_s=50, talks=(0, 0))
    simulate(laptop(), 60, talkers, listeners)
    assert not any(person.refused_at for person in talkers)
    assert p95(talkers) > 3
    counts = [len(person.delays_s) for person in talkers]
    assert max(counts) - min(counts) <= 1
    assert all(person.connected for person in listeners)
    assert admitted(listeners) == listeners


def test_recordings_are_never_refused_and_hold_up_a_live_final_by_one_request_at_most():
    files, live = crowd(40, over_s=20, recorded=True, interims=False), Person(joins_s=25)
    simulate(laptop(), 90, files, [live])
    assert len(admitted([*files, live])) == 41
    assert all(file.delays_s for file in files)
    assert max(live.delays_s) < 3 * 0.6


def test_recordings_get_a_turn_on_a_full_server():
    file = Person(joins_s=10, recorded=True)
    simulate(batching(), 15, crowd(2 * CAPACITY), [file])
    assert file.delays_s
    assert not file.refused_at


async def test_many_files_are_transcribed_on_an_engine_that_they_saturate(monkeypatch):
    monkeypatch.setattr(admission, "REVIEW_S", 0.01)
    monkeypatch.setattr(admission, "MIN_TALKERS", 1)
    monkeypatch.setattr(scheduler, "WINDOW_S", (0.02, 0.02))
    engine = ToneEngine(delay_s=0.03)
    engine.capacity = Capacity(requests=1)
    words = ["one", "two", "three", "four"]
    files = {word: script(n * 0.4, word, 1.4, word, 1.4, word) for n, word in enumerate(words)}
    async with serve(engine) as server:
        finals = await transcribe(tone_stt(server.url), files)
        metrics = await scrape(server.url)
    assert [final.text for final in finals] == words * 3
    assert (metrics["errors_total at_capacity"], len(engine.streams)) == (0, 4)


async def test_a_stream_that_is_shed_is_told_to_retry_and_the_server_stays_ready(monkeypatch):
    monkeypatch.setattr(admission, "REVIEW_S", 0.01)
    monkeypatch.setattr(admission, "MIN_TALKERS", 1)
    monkeypatch.setattr(scheduler, "WINDOW_S", (0.02, 0.02))
    engine = ToneEngine()
    engine.capacity = Capacity(requests=1)
    engine.running.clear()
    quiet = Open(interims=False)
    async with serve(engine) as server, connected(server, quiet) as first:
        async with connected(server, quiet) as second:
            for client in (second, first):
                await client.send(Audio(0, 0, say("yes")), Commit(utterance=0))
            error = await second.receive()
        assert (error.code, error.retry) == ("at_capacity", True)
        assert await probes(server.url) == [200, 200]
        engine.running.set()
        assert (await first.receive()).kind == "final"


async def test_streams_that_keep_their_context_are_admitted_by_kv_capacity():
    engine = ToneEngine(labels=True)
    engine.capacity = Capacity(requests=1, contexts=1)
    async with serve(engine) as server:
        async with connected(server, Open(keep_context=True)):
            for opening in (Open(shared_mic=True), Open(cadence="continuous")):
                async with connected(server, opening) as refused:
                    assert (refused.first.code, refused.first.retry) == ("at_capacity", True)
            async with connected(server) as personal:
                assert personal.first.type == "ready"
        await until(lambda: engine.streams[0].closed)
        async with connected(server, Open(keep_context=True)) as later:
            assert later.first.type == "ready"


async def test_a_client_that_leaves_the_queue_frees_its_place():
    engine = ToneEngine()
    engine.capacity = Capacity(requests=1)
    engine.running.clear()
    request = Audio(0, 0, say("yes")), Commit(utterance=0)
    async with serve(engine) as server:
        async with connected(server) as running, connected(server) as waiting:
            await running.send(*request)
            await waiting.send(*request)
            while not (await scrape(server.url))["requests_waiting"]:
                await asyncio.sleep(0.005)
        engine.running.set()
        async with connected(server) as client:
            await client.send(*request)
            assert (await client.receive("interim")).kind == "final"
