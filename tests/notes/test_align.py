"""Laying speech end to end, and giving the offline model's words back to it."""

import random
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from livekit_vibeasr.core.offline import DiarizedSegment
from livekit_vibeasr.core.text import word_keys
from livekit_vibeasr.core.transcript import Spans, Speaker, TimedWord, TrackKey, Utterance
from livekit_vibeasr.notes.final_pass import plan
from livekit_vibeasr.notes.final_pass.align import distribute, with_punctuation
from livekit_vibeasr.notes.final_pass.echo_dedup import drop_echoed_words
from livekit_vibeasr.notes.final_pass.vad_scan import VadScan

ANA, BEN = TrackKey("ana", "a"), TrackKey("ben", "b")


def said(track, start_s, end_s, text):
    return Utterance("", Speaker(track.identity, ""), text, start_s, end_s, track_id=track.id)


def timed(line, *starts_s):
    words = zip(line.text.split(), starts_s, strict=True)
    return replace(line, words=tuple(TimedWord(text, at_s, at_s + 0.3) for text, at_s in words))


def part_of(*texts, length_s=3.0):
    """Two people take turns, a minute apart. An empty text is speech with no live text."""
    pieces = []
    for number, text in enumerate(texts):
        track, span = (ANA, BEN)[number % 2], (60 * number + 1, 60 * number + 1 + length_s)
        pieces += plan.speech_pieces(track, [span], [said(track, *span, text)] if text else [])
    [part] = plan.pack(pieces, 3600)
    return part


def segment(start_s, end_s, text):
    return DiarizedSegment(id="", speaker="A", start=start_s, end=end_s, text=text)


def split(part, *segments):
    if isinstance(segments[0], str):
        segments = [segment(0, part.length_s, segments[0])]
    texts = [[] for _ in part.pieces]
    for fragment in distribute(part, segments):
        texts[fragment.piece].append(fragment.utterance.text)
    return [" ".join(each) for each in texts]


def test_a_segment_is_split_where_the_live_words_change_hands():
    part = part_of("we ship on fry day", "no we can't", "why not")

    assert split(part, "We ship on Friday no we cannot why not?") == [
        "We ship on Friday",
        "no we cannot",
        "why not?",
    ]


def test_words_that_the_live_model_missed_at_a_border_go_by_punctuation():
    part = part_of("is that agreed", "it is")

    assert split(part, "Is that agreed, then? Yes, it is.") == [
        "Is that agreed, then?",
        "Yes, it is.",
    ]


def test_a_short_answer_that_was_misheard_stays_with_its_speaker():
    part = part_of("shall we start", "yeah", "good first the budget")

    assert split(part, "Shall we start? Sure. Good. First, the budget.")[1] == "Sure."


def test_chinese_and_mixed_text_is_split_between_characters():
    part = part_of("我们周五发布 kubernetes 集群", "不行我还没测完", "OK那就下周")

    assert split(part, "我们周五发布Kubernetes集群。“不行，我还没测试完。”OK，那就下周。") == [
        "我们周五发布Kubernetes集群。",
        "“不行，我还没测试完。”",
        "OK，那就下周。",
    ]


def test_when_everyone_says_the_same_the_times_decide():
    part = part_of("yes", "yes", "yes", "yes")
    second, fourth = part.starts_s[1], part.starts_s[3]

    heard = segment(second, second + 3, "Yes!"), segment(fourth, fourth + 3, "Yes?")

    assert split(part, *heard) == ["", "Yes!", "", "Yes?"]


def test_words_outweigh_times_that_have_drifted():
    part = part_of("one two three", "four five six", "seven eight nine")

    heard = segment(20, 22, "One two three four"), segment(22, 30, "five six seven eight nine")

    assert split(part, *heard) == ["One two three", "four five six", "seven eight nine"]


def test_without_live_text_a_second_of_jitter_moves_no_word():
    part = part_of(*[""] * 40)
    rng = random.Random(0)
    texts = [f"this is sentence number {number}" for number in range(40)]

    heard = [
        segment(start_s + 0.3 + rng.uniform(-1, 1), start_s + 3.3 + rng.uniform(-1, 1), text)
        for start_s, text in zip(part.starts_s, texts, strict=True)
    ]

    assert split(part, *heard) == texts


phrases = st.text("ab 我。,?'", max_size=20)
times = st.floats(-10, 500)


@given(st.lists(phrases, min_size=1, max_size=5), st.lists(st.tuples(times, times, phrases)))
def test_whatever_the_model_writes_each_word_lands_once_inside_a_piece(live, heard):
    part = part_of(*live)

    fragments = distribute(part, [segment(*each) for each in heard])

    assert [key for each in fragments for key in word_keys(each.utterance.text)] == [
        key for *_, text in heard for key in word_keys(text)
    ]
    for each in fragments:
        piece = part.pieces[each.piece]
        assert piece.start_s <= each.utterance.start_s <= each.utterance.end_s <= piece.end_s


@given(st.text())
def test_words_with_their_punctuation_join_into_the_text(text):
    assert "".join(each for _, each in with_punctuation(text)) == (text if word_keys(text) else "")


spans = st.lists(st.tuples(st.floats(0, 200), st.floats(0.01, 50)), max_size=12)


@given(spans, spans, st.floats(5, 100))
def test_parts_fit_the_limit_and_hold_all_speech_and_every_line_once(speech, live, limit_s):
    speech = [(start_s, start_s + length_s) for start_s, length_s in speech]
    lines = [said(ANA, start_s, start_s + length_s, "x") for start_s, length_s in live]

    parts = plan.pack(plan.speech_pieces(ANA, speech, lines), limit_s)

    pieces = [piece for part in parts for piece in part.pieces]
    covered = Spans((piece.start_s, piece.end_s) for piece in pieces)
    assert all(part.length_s <= limit_s + 1e-6 for part in parts)
    assert not any(covered.outside(*span) for span in speech)
    assert sum(piece.length_s for piece in pieces) <= covered.covered_s(0, 300) + 1e-6
    assert sorted(id(line) for piece in pieces for line in piece.live) == sorted(map(id, lines))


def test_a_shared_microphone_that_is_too_long_is_cut_in_its_longest_pause():
    speech = [(0, 2000), (2001, 3000), (3008, 3500), (3502, 5000)]

    parts = plan.pack(plan.whole_pieces(ANA, Spans([(0, 5000)]), speech, []), 3600, shared_mic=True)

    assert [(p.start_s, p.end_s) for part in parts for p in part.pieces] == [
        (0, 3004),
        (3004, 5000),
    ]


def leaking(*speech):
    """Ana's track has echo while Ben speaks."""
    return {ANA: VadScan(Spans(speech), echo=Spans([(5, 8.3)]), damaged=Spans())}


def test_words_read_from_an_echo_are_dropped():
    source = said(BEN, 5, 8, "We ship on Friday.")
    copy = said(ANA, 2, 8.5, "Any news? We ship on Friday.")

    kept = drop_echoed_words([copy, source], [], [], leaking((2, 4)))

    assert [line.text for line in kept] == ["Any news?", "We ship on Friday."]


def test_people_who_really_say_the_same_both_keep_it():
    lines = [said(BEN, 5, 8, "Five five five one."), said(ANA, 7, 10, "Five five five one.")]

    assert drop_echoed_words(lines, [], [], {}) == lines
    assert drop_echoed_words(lines, [], lines, leaking((7, 10))) == lines


def test_a_line_inside_anothers_is_echo_even_if_it_was_heard_live():
    lines = [said(BEN, 5, 8, "We ship on Friday, I hope."), said(ANA, 5.2, 6.5, "We ship on.")]

    assert drop_echoed_words(lines, [], lines, leaking((5.2, 6.5))) == lines[:1]


def test_an_echo_that_spans_two_lines_goes_whole():
    sources = [said(BEN, 5, 6.5, "We ship on Friday."), said(BEN, 7, 8, "Or on Monday.")]
    copy = said(ANA, 5.2, 7.6, "We ship on Friday. Or on")

    assert drop_echoed_words([*sources, copy], [], [], leaking()) == sources


def test_an_echo_that_ends_one_word_into_the_next_line_goes_whole():
    sources = [said(BEN, 5, 6.5, "We ship on Friday."), said(BEN, 7, 8, "Or on Monday.")]
    copy = said(ANA, 5.2, 7.6, "We ship on Friday. Or")

    assert drop_echoed_words([*sources, copy], [], [], leaking((7, 7.3))) == sources


def test_a_short_answer_is_echo_only_if_the_track_had_no_speech():
    lines = [said(BEN, 5, 8, "Is it Friday or Monday?"), said(ANA, 7.5, 8, "Friday.")]

    assert drop_echoed_words(lines, [], [], leaking()) == lines[:1]
    assert drop_echoed_words(lines, [], [], leaking((7.5, 8))) == lines


def test_live_word_times_decide_where_an_even_spread_would_mislead():
    ana, ben = timed(said(ANA, 1, 11, "yes"), 10.5), timed(said(BEN, 60, 70, "yes"), 69.5)
    pieces = [*plan.speech_pieces(ANA, [], [ana]), *plan.speech_pieces(BEN, [], [ben])]
    [part] = plan.pack(pieces, 3600)
    at_s = part.starts_s[1] + 0.5  # The model's time is a second late, and falls in Ben's piece.

    assert split(part, segment(at_s, at_s + 0.3, "Yes")) == ["Yes", ""]


def test_words_that_are_dropped_as_echo_take_their_times_with_them():
    copy = timed(said(ANA, 2, 8.5, "Any news? We ship on Friday."), 2, 3, 5, 6, 7, 8)

    [kept] = drop_echoed_words([copy], [said(BEN, 5, 8, "We ship on Friday.")], [], leaking((2, 4)))

    assert kept.words == copy.words[:2]
