import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.compose import (
    Echo,
    amplitude,
    compose,
    leak,
    level,
    read_audio,
    read_clips,
    remove_echo,
    through_opus,
)
from livekit_vibeasr.core.audio import to_pcm, to_samples, to_waveform
from livekit_vibeasr.core.echo import BLOCK_SAMPLES, EchoRemover

LENGTH = to_samples(12)


@pytest.fixture(scope="module")
def ana(golden):
    """Twelve seconds of speech with no long pause."""
    return np.resize(level(read_audio(golden / "clips/hotwords.wav")), LENGTH)


@pytest.fixture(scope="module")
def ben(golden):
    return np.resize(level(read_audio(golden / "clips/meeting.wav"))[to_samples(4) :], LENGTH)


def span(start_s, end_s=12):
    return slice(to_samples(start_s), to_samples(end_s))


def during(audio, start_s, end_s=12):
    part = np.zeros_like(audio)
    part[span(start_s, end_s)] = audio[span(start_s, end_s)]
    return part


def echo_of(voice, lag_s=0.1, level_db=-15):
    return leak(voice, Echo(level_db, (lag_s, lag_s)), np.random.default_rng(1))


def microphones(**sounds):
    rng = np.random.default_rng(0)
    return {
        name: to_pcm(sound + rng.normal(0, amplitude(-75), LENGTH))
        for name, sound in sounds.items()
    }


def ratio_db(audio, reference, where):
    power, full = (np.var(each[where], dtype=float) for each in (audio, reference))
    return 10 * np.log10(power / full)


@pytest.mark.parametrize(
    ("lag_s", "level_db"), [(0.0, -15), (0.1, -30), (0.1, -8), (0.5, -15), (0.3, 3), (-0.1, -15)]
)
def test_echo_is_removed_and_its_source_untouched(ana, lag_s, level_db):
    tracks = microphones(ana=ana, ben=echo_of(ana, lag_s, level_db))

    cleaned = remove_echo(tracks)

    assert ratio_db(cleaned["ben"], tracks["ben"], span(1.5)) < -15
    assert np.array_equal(cleaned["ana"], tracks["ana"])


@pytest.mark.parametrize("lag_s", [0.11, 0.12, 0.13, 0.14])
def test_a_leak_found_in_a_sliver_of_an_onset_is_not_underrated(golden, lag_s):
    sentence = read_audio(golden / "clips/meeting.wav")[: to_samples(3.6)]
    voice = np.pad(sentence, (300, LENGTH - len(sentence) - 300))
    echo = leak(voice, Echo(lag_s=(lag_s, lag_s)), np.random.default_rng(0))
    tracks = microphones(ana=voice, ben=echo)

    assert ratio_db(remove_echo(tracks)["ben"], tracks["ben"], span(0)) < -15


def test_echo_is_removed_after_opus(ana):
    tracks = microphones(ana=ana, ben=echo_of(ana))
    tracks = {name: through_opus(pcm) for name, pcm in tracks.items()}

    assert ratio_db(remove_echo(tracks)["ben"], tracks["ben"], span(1.5)) < -20


def test_echo_is_followed_when_its_lag_jumps(ana):
    tracks = microphones(ana=ana, ben=during(echo_of(ana), 0, 5) + during(echo_of(ana, 0.3), 5))

    assert ratio_db(remove_echo(tracks)["ben"], tracks["ben"], span(7)) < -20


@pytest.mark.parametrize("lag_s", [0.1, -0.08])
def test_speaker_is_kept_while_talking_over_echo(ana, ben, lag_s):
    tracks = microphones(ana=ana, ben=during(ben, 4, 8) + echo_of(ana, lag_s))

    cleaned = to_waveform(remove_echo(tracks)["ben"])

    blocks = [span(start_s, start_s + 0.1) for start_s in np.arange(4, 8, 0.1)]
    spoken = [block for block in blocks if ben[block].std() > ben.std() / 2]
    assert min(ratio_db(cleaned, ben, block) for block in spoken) > -4
    assert ratio_db(cleaned, echo_of(ana), span(9)) < -15


def test_two_copies_of_one_voice_are_not_taken_for_source_and_echo(ana, ben):
    first, quiet = during(ana, 0, 5), during(ana, 7.5) * amplitude(-20)
    tracks = microphones(
        ana=first,
        ben=echo_of(first, -0.1, -8) + during(ben, 6),
        cy=echo_of(first, 0.1) + quiet,
    )

    cleaned = remove_echo(tracks)

    assert np.array_equal(cleaned["cy"][span(7.5)], tracks["cy"][span(7.5)])


@pytest.mark.parametrize("level_db", [0, -20, -35])
def test_quiet_speaker_over_a_loud_one_is_untouched(ana, ben, level_db):
    tracks = microphones(ana=ana, ben=ben * amplitude(level_db))

    cleaned = remove_echo(tracks)

    assert all(np.array_equal(cleaned[name], tracks[name]) for name in tracks)


def test_steady_tones_are_not_taken_for_echo():
    tone = 0.1 * np.sin(2 * np.pi * 220 * np.arange(LENGTH) / to_samples(1))
    tracks = microphones(ana=tone, ben=during(tone, 2) / 4)

    cleaned = remove_echo(tracks)

    assert all(np.array_equal(cleaned[name], tracks[name]) for name in tracks)


def test_voice_that_is_equal_on_two_tracks_is_not_lost(ana):
    tracks = microphones(ana=ana, ben=ana)

    assert np.array_equal(remove_echo(tracks)["ana"], tracks["ana"])


def test_track_is_untouched_again_once_its_echo_stops(ana, ben):
    tracks = microphones(ana=ana, ben=during(echo_of(ana), 0, 4) + during(ben, 7) * amplitude(-20))

    assert np.array_equal(remove_echo(tracks)["ben"][span(7)], tracks["ben"][span(7)])


def feed(remover, tracks, start_s, end_s):
    starts = range(to_samples(start_s), to_samples(end_s), BLOCK_SAMPLES)
    return [
        remover.process({name: pcm[at : at + BLOCK_SAMPLES] for name, pcm in tracks.items()})
        for at in starts
    ]


def test_leak_outlasts_a_mute_and_another_track_leaving(ana, ben):
    tracks = microphones(abe=ben, ana=ana, ben=echo_of(ana))
    remover = EchoRemover()
    feed(remover, tracks, 0, 3)
    remover.forget("abe")
    del tracks["abe"]

    muted = feed(remover, {"ana": tracks["ana"]}, 3, 6)
    resumed = np.concatenate([blocks["ben"] for blocks in feed(remover, tracks, 6, 7)])

    assert all(blocks.keys() == {"ana"} for blocks in muted)
    assert ratio_db(resumed, tracks["ben"][span(6, 7)], slice(None)) < -25


def test_forgotten_track_starts_afresh(ana, ben):
    remover = EchoRemover()
    feed(remover, microphones(ana=ana, ben=echo_of(ana)), 0, 3)
    remover.forget("ben")
    remover.forget("never here")
    tracks = microphones(ana=ana, ben=ben * amplitude(-20))

    cleaned = np.concatenate([blocks["ben"] for blocks in feed(remover, tracks, 3, 6)])

    assert np.array_equal(cleaned, tracks["ben"][span(3, 6)])


def test_memory_is_flat_while_tracks_come_and_go(ana):
    tracks = microphones(ana=ana, guest=echo_of(ana))
    remover = EchoRemover()

    def visit(guests):
        for guest in guests:
            feed(remover, {"ana": tracks["ana"], f"guest {guest}": tracks["guest"]}, 0.4, 1)
            remover.forget(f"guest {guest}")
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = visit(range(3)), visit(range(3, 12))
    finally:
        tracemalloc.stop()

    assert after - before < 100_000  # one track's history is 47 kB


@pytest.mark.parametrize(
    "block", [np.zeros(BLOCK_SAMPLES - 1, np.int16), np.zeros(BLOCK_SAMPLES, np.float32)]
)
def test_wrong_block_is_refused(block):
    with pytest.raises(ValueError, match=f"'ana'.*{BLOCK_SAMPLES} int16"):
        EchoRemover().process({"ana": block})


@pytest.mark.filterwarnings("error")
@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(0, 6), min_size=3, max_size=3), max_size=8))
def test_any_mix_of_extreme_tracks_gives_valid_blocks(ana, scenes):
    square = np.where(ana > 0, 32767, -32768).astype(np.int16)
    sounds = [to_pcm(ana), to_pcm(np.roll(ana, 2000) / 8), square, 0 * square, square | 32767]
    remover = EchoRemover()
    for second, scene in enumerate(scenes):
        tracks = {str(name): sounds[kind] for name, kind in enumerate(scene) if kind < 5}
        if 6 in scene:
            remover.forget(str(scene.index(6)))
        for blocks in feed(remover, tracks, second, second + 0.6):
            assert blocks.keys() == tracks.keys()
            assert all(b.shape == (BLOCK_SAMPLES,) and b.dtype == np.int16 for b in blocks.values())


@pytest.fixture(scope="module")
def room(data):
    return compose(read_clips(data / "speech/read-english"), seed=100, turns_each=1)


def test_real_bleed_stays_removed_while_it_sinks_into_the_noise(data):
    paths = sorted((data / "speech/headsets").glob("EN2002b-1413.*"))
    tracks = dict(zip(["listener", "speaker"], (to_pcm(read_audio(p)) for p in paths), strict=True))

    cleaned = remove_echo(tracks)

    assert ratio_db(cleaned["listener"], tracks["listener"], span(6, 8)) < -3


def test_real_voices_with_no_echo_are_untouched(room):
    tracks = room.with_quiet(room.speakers[1]).tracks()

    cleaned = remove_echo(tracks)

    assert all(np.array_equal(cleaned[name], tracks[name]) for name in tracks)


def test_real_voices_stay_on_their_own_tracks_from_their_first_words(room):
    tracks, voices = room.tracks(Echo()), room.voices()

    left_db = []
    for name, cleaned in remove_echo(tracks).items():
        speaking = np.zeros(room.num_samples, bool)
        for turn in room.turns:
            speaking[turn.start : turn.end] |= turn.clip.speaker == name
        listening = ~speaking
        listening[span(0, 2)] = False  # the room's first leak is being found
        left_db.append(ratio_db(cleaned, tracks[name], listening))
        assert abs(ratio_db(to_waveform(cleaned), voices[name], speaking)) < 1
    assert max(left_db) < -15
    assert np.mean(left_db) < -22.5  # about -20.5 if new voices are not presumed to leak
