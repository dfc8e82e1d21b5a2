"""The pass on real voices, with Parakeet live. docs/accuracy.md has the figures."""

import importlib

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture
def bench(data):
    pytest.importorskip("meeteval")
    return importlib.import_module("benchmarks.offline_pass")


async def test_words_under_one_speaker_with_rough_times_go_back_to_their_people(bench, data):
    scores = await bench.CASES["rooms"](data / "speech")

    assert bench.scoring.cpwer(scores.reference, scores.final) <= 2


async def test_offline_labels_repair_collapsed_live_ones_and_no_word_is_doubled(bench, data):
    scores = await bench.CASES["hybrid"](data / "speech")

    assert bench.scoring.cpwer(scores.reference, scores.live) > 30
    assert bench.scoring.cpwer(scores.reference, scores.final) <= 2
    assert bench.count_words(scores.final) <= bench.count_words(scores.reference)


async def test_the_cpu_engines_second_hearing_is_no_worse_and_well_timed(bench, data):
    scores = await bench.CASES["calls"](data / "speech")

    live, final = (bench.scoring.cpwer(scores.reference, e) for e in (scores.live, scores.final))
    assert final <= live
    assert bench.scoring.tcpwer(scores.reference, scores.final) <= final + 2
