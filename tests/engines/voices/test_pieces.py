import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livekit_vibeasr.core.audio import to_samples, to_seconds
from livekit_vibeasr.core.protocol import Segment, Word
from livekit_vibeasr.engines.voices.pieces import cut


def sound(*spans, seconds=3.0, noise=1e-4):
    rng = np.random.default_rng(0)
    audio = rng.normal(0, noise, to_samples(seconds))
    for start_s, end_s, *level in spans:
        part = audio[to_samples(start_s) : to_samples(end_s)]
        part += rng.normal(0, level[0] if level else 0.1, len(part))
    return audio.astype(np.float32)


def untimed(text, start_s=0.0, end_s=3.0, label=0):
    return Segment(text=text, start=to_samples(start_s), end=to_samples(end_s), label=label)


def timed(*words):
    words = [Word(text=text, start=to_samples(a), end=to_samples(b)) for text, a, b in words]
    text = "".join(f"{word.text} " for word in words)
    return Segment(text=text, start=words[0].start, end=words[-1].end, words=words)


def edges(runs):
    return [edge for run in runs for edge in (run.start, run.stop)]


def layout(segments, audio):
    return [
        (piece.segment.text, *(round(to_seconds(n), 1) for n in edges(piece.speech)))
        for piece in cut(segments, audio)
    ]


@pytest.mark.parametrize("noise", [0, 1e-4, 3e-3])
def test_untimed_text_is_cut_at_a_pause_by_its_share_of_the_speech(noise):
    audio = sound((0.2, 0.7), (1.8, 2.8), noise=noise)

    assert layout([untimed(" one two six")], audio) == [(" one ", 0.2, 0.7), ("two six", 1.8, 2.8)]


def test_a_speaker_20_db_quieter_is_not_a_pause():
    audio = sound((0, 1), (1.5, 2.5, 0.01))

    assert layout([untimed("one two")], audio) == [("one ", 0, 1), ("two", 1.5, 2.5)]


def test_untimed_text_is_not_cut_at_punctuation_alone():
    assert layout([untimed("Yes. No.")], sound((0.5, 2.5))) == [("Yes. No.", 0.5, 2.5)]


def test_a_pause_prefers_the_end_of_a_sentence():
    pieces = layout([untimed("We did it. So be it")], sound((0, 1), (1.4, 2.8)))

    assert [text for text, *_ in pieces] == ["We did it. ", "So be it"]


def test_a_label_moves_to_the_pause_near_it():
    segments = [untimed("one two six ", 0, 1.5), untimed("ten red tan", 1.5, 3, label=1)]

    pieces = [piece.segment for piece in cut(segments, sound((0, 1), (1.4, 3)))]

    assert [(each.text, each.label, each.start, each.end) for each in pieces] == [
        ("one two six ", 0, 0, to_samples(1)),
        ("ten red tan", 1, to_samples(1.4), to_samples(3)),
    ]


def test_a_label_cuts_where_there_is_no_pause():
    segments = [untimed("one ", 0, 1.5), untimed("two", 1.5, 3, label=1)]

    assert layout(segments, sound((1, 3))) == [("one ", 1, 2), ("two", 2, 3)]


def test_chinese_is_cut_between_characters():
    pieces = layout([untimed("你好，我们开会。")], sound((0, 0.8), (1.2, 2.8)))

    assert [text for text, *_ in pieces] == ["你好，", "我们开会。"]


def test_the_lookahead_belongs_to_the_next_chunk():
    assert layout([untimed("one two")], sound((2, 3.5), seconds=3.5)) == [("one two", 2, 3)]


def test_timed_words_are_cut_at_sentence_ends_and_pauses():
    segment = timed(("Yes.", 0, 0.5), ("We", 0.5, 0.8), ("can", 0.8, 1.4), ("well", 1.5, 2.2))
    audio = sound((0, 1.2), (1.6, 2.2))

    assert layout([segment], audio) == [
        ("Yes. ", 0, 0.5),
        ("We can ", 0.5, 1.2),
        ("well ", 1.6, 2.2),
    ]
    assert tuple(w for piece in cut([segment], audio) for w in piece.segment.words) == segment.words


def test_timed_words_are_cut_at_a_gap_that_is_not_silent():
    segment = timed(("so", 0, 0.5), ("we", 0.6, 1), ("I", 1.7, 2), ("do", 2, 2.5))

    assert layout([segment], sound((0, 2.5))) == [("so we ", 0, 1.2), ("I do ", 1.7, 2.5)]


def test_a_noise_far_from_timed_words_is_not_their_speech():
    audio = sound((0, 0.5), (1, 1.5), (2.5, 3))

    assert layout([timed(("Yes", 1, 1.5))], audio) == [("Yes ", 1, 1.5)]


@settings(max_examples=100)
@given(
    st.lists(st.text("ab 好。.\n[", max_size=12), max_size=3),
    st.lists(st.tuples(st.floats(0, 3), st.floats(0, 3)), max_size=4),
    st.sampled_from([0.001, 0.5, 3.0]),
    st.sampled_from([0, 1e-4]),
)
def test_cutting_keeps_the_text_and_the_order(texts, spans, seconds, noise):
    step_s = seconds / max(1, len(texts))
    segments = [untimed(text, n * step_s, (n + 1) * step_s, n) for n, text in enumerate(texts)]

    pieces = [piece.segment for piece in cut(segments, sound(*spans, seconds=seconds, noise=noise))]

    assert ["".join(p.text for p in pieces if p.label == n) for n in range(len(texts))] == texts
    times = [0, *(n for piece in pieces for n in (piece.start, piece.end)), to_samples(seconds)]
    assert times == sorted(times)
