"""The meeting clock, with time as an argument."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from livekit_vibeasr.core.audio import to_samples
from livekit_vibeasr.core.echo import BLOCK_SAMPLES
from livekit_vibeasr.room.clock import TOLERANCE, Aligner, Block, TrackClock

FRAME = to_samples(0.01)


def place(arrivals_s, level=None):
    """Push one frame at each time, and return the track as it lies on the clock."""
    clock, blocks = TrackClock(), []
    for number, at_s in enumerate(arrivals_s):
        frame = np.full(FRAME, 100 + number if level is None else level, np.int16)
        blocks += clock.push(frame, to_samples(at_s))
    blocks += clock.flush(to_samples(arrivals_s[-1]))
    offsets = [block.offset for block in blocks]
    assert offsets == sorted(set(offsets))
    assert not any(offset % BLOCK_SAMPLES for offset in offsets)
    track = np.zeros(offsets[-1] + BLOCK_SAMPLES, np.int16)
    for block in blocks:
        track[block.offset : block.offset + BLOCK_SAMPLES] = block.pcm
    return track


def steady(start_s, seconds):
    return [start_s + 0.01 * (n + 1) for n in range(round(seconds * 100))]


def start_of(track, frame_number):
    return int(np.argmax(track == 100 + frame_number))


def test_a_track_starts_where_its_first_audio_was_spoken_even_if_that_came_in_a_burst():
    track = place([5.5] * 50 + steady(5.5, 1))
    assert start_of(track, 0) == pytest.approx(to_samples(5.0), abs=FRAME)


def test_a_delayed_burst_is_not_a_gap():
    track = place(steady(0, 1) + [3.0] * 200 + steady(3, 1))
    assert start_of(track, 399) - start_of(track, 0) == 399 * FRAME


def test_a_long_burst_that_takes_time_to_read_stays_in_its_place():
    track = place(steady(0, 1) + [21 + n / 2000 for n in range(2100)] + steady(22.05, 1))
    assert start_of(track, 2299) - start_of(track, 0) == 2299 * FRAME


def test_a_real_gap_is_kept():
    track = place(steady(0, 1) + steady(3, 1))
    assert start_of(track, 100) == pytest.approx(to_samples(3), abs=FRAME)


@pytest.mark.parametrize("frame_s", [0.0099, 0.0101])
def test_a_sender_with_a_wrong_clock_does_not_drift(frame_s):
    arrivals_s = [frame_s * (n + 1) for n in range(10_000)]
    length = len(place(arrivals_s, level=1))
    assert length == pytest.approx(to_samples(arrivals_s[-1]), abs=TOLERANCE + 2 * BLOCK_SAMPLES)


def test_a_noisy_track_that_got_ahead_gives_up_noise_and_no_words():
    rng, clock, blocks = np.random.default_rng(0), TrackClock(), []
    # A starved process reads the first frames a second late, and then catches up.
    arrivals_s = steady(1, 0.2) + [1.2] * 100 + steady(1.2, 5)
    for number, at_s in enumerate(arrivals_s):
        frame = np.full(FRAME, 400) if number % 50 >= 25 else rng.normal(0, 30, FRAME)
        blocks += clock.push(frame.astype(np.int16), to_samples(at_s))
    blocks += clock.flush(to_samples(at_s))
    assert blocks[-1].offset <= to_samples(at_s) + TOLERANCE + FRAME
    assert sum(np.sum(block.pcm == 400) for block in blocks) == 300 * FRAME


@given(st.lists(st.sampled_from([0, 0.01, 0.01, 0.01, 0.05, 0.15, 2]), min_size=1, max_size=200))
def test_no_timing_loses_repeats_or_reorders_sound(waits_s):
    track = place(np.cumsum(waits_s).tolist())
    np.testing.assert_array_equal(track[track > 0], np.repeat(100 + np.arange(len(waits_s)), FRAME))


def block(number, arrived=None):
    offset = number * BLOCK_SAMPLES
    return Block(offset, np.zeros(BLOCK_SAMPLES, np.int16), arrived or offset + BLOCK_SAMPLES)


def tracks_of(instants):
    return [(instant.offset // BLOCK_SAMPLES, *sorted(instant.blocks)) for instant in instants]


def test_flowing_tracks_are_released_together_also_after_a_blocked_event_loop():
    aligner = Aligner()
    aligner.add("a", block(0))
    aligner.add("b", block(0))
    late = to_samples(5)
    assert [aligner.add("a", block(n, late)) for n in (1, 2)] == [[], []]
    assert tracks_of(aligner.add("b", block(1, late))) == [(1, "a", "b")]


def test_a_stalled_track_delays_the_others_briefly_and_its_audio_still_comes_through():
    aligner = Aligner()
    aligner.add("a", block(0))
    aligner.add("b", block(0))
    released = [tracks_of(aligner.add("a", block(n))) for n in range(1, 50)]
    assert [instant for step in released for instant in step] == [(n, "a") for n in range(1, 50)]
    assert released[-1] == [(49, "a")]
    (instant,) = aligner.add("b", block(1, to_samples(5)))
    assert (instant.late, instant.offset) == (True, BLOCK_SAMPLES)
