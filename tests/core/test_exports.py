import html
import itertools
import json
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livekit_vibeasr.core.cues import width
from livekit_vibeasr.core.exports import one_line, to_seglst, to_srt, to_vtt
from livekit_vibeasr.core.transcript import TimedWord

from ..support.records import said

LINES = [said("Ben", "你好", 3599.9996, 3601.5), said("Ana", "Good morning.", 0.25, 1.5)]


def test_srt_is_numbered_in_order_of_start():
    assert to_srt(LINES) == (
        "1\n00:00:00,250 --> 00:00:01,500\nAna: Good morning.\n\n"
        "2\n01:00:00,000 --> 01:00:01,500\nBen: 你好\n\n"
    )


def test_vtt_names_the_voice():
    assert to_vtt(LINES) == (
        "WEBVTT\n\n00:00:00.250 --> 00:00:01.500\n<v Ana>Good morning.\n\n"
        "01:00:00.000 --> 01:00:01.500\n<v Ben>你好\n\n"
    )


def test_seglst_has_the_scorers_fields():
    assert json.loads(to_seglst(LINES, "call"))[0] == {
        "session_id": "call",
        "speaker": "Ana",
        "start_time": 0.25,
        "end_time": 1.5,
        "words": "Good morning.",
    }


def test_a_cue_has_text_and_a_length_but_needs_no_speaker():
    lines = [said("Ana", " \n", 0, 1), said("", "Yes", 2, 2)]

    assert to_srt(lines) == "1\n00:00:02,000 --> 00:00:02,001\nYes\n\n"
    assert to_vtt(lines) == "WEBVTT\n\n00:00:02.000 --> 00:00:02.001\nYes\n\n"


markup = st.lists(
    st.sampled_from(["\n\n", "\r", "\u2028", "-->", "<b>", "&lt;", "{\\an8}", "\x1b[2J", "x"])
).map(lambda parts: "a" + "".join(parts))


@given(markup, markup)
def test_names_and_speech_stay_text(name, text):
    lines = [said(name, text, 0, 1)]

    shown = [line for _, _, cue in cues(to_srt(lines)) for line in cue]
    assert not set("".join(shown)) & set("<>{}\\\x1b")
    written = [" ".join(cue).removeprefix("<v ").split(">") for _, _, cue in cues(to_vtt(lines))]
    assert not any("<" in voice + words for voice, words in written)
    assert {html.unescape(voice) for voice, _ in written} == {one_line(name)}
    assert squeezed(html.unescape(words) for _, words in written) == squeezed([one_line(text)])


def cues(subtitles):
    """Return each cue's start, end and lines."""
    found = re.findall(r"^(\S+) --> (\S+)\n((?:.+\n)+)\n", subtitles, re.MULTILINE)
    assert len(found) == subtitles.removeprefix("WEBVTT\n\n").count("\n\n")
    return [(seconds(start), seconds(end), text.splitlines()) for start, end, text in found]


def seconds(timestamp):
    hours, minutes, rest = timestamp.replace(",", ".").split(":")
    return 3600 * int(hours) + 60 * int(minutes) + float(rest)


def squeezed(texts):
    return "".join("".join(texts).split())


def test_cues_end_at_sentences_and_pauses_and_follow_the_words_times():
    text = (
        "We shipped the new release on Monday morning. Nobody has complained about the installer "
        "so far, which surprised the whole support team. Questions?"
    )
    starts_s = [10 + n / 4 for n in range(len(text.split()) - 1)] + [18.0]
    words = [TimedWord(w, at_s, at_s + 0.2) for w, at_s in zip(text.split(), starts_s, strict=True)]

    assert cues(to_srt([replace(said("Ana", text, 10, 18.2), words=tuple(words))])) == [
        (10.0, 11.95, ["Ana: We shipped the new", "release on Monday morning."]),
        (12.0, 13.95, ["Ana: Nobody has complained", "about the installer so far,"]),
        (14.0, 15.45, ["Ana: which surprised", "the whole support team."]),
        (18.0, 18.2, ["Ana: Questions?"]),
    ]


def test_chinese_is_cut_at_its_punctuation_by_an_even_pace():
    first, second = (
        "我们下周一发布新的版本，请大家提前做好准备。",
        "如果测试发现了问题，我们就推迟到周三再发布。",
    )

    (start, cut, one), (resumed, end, two) = cues(to_vtt([said("", first + second, 0, 12)]))

    assert ("".join(one), "".join(two)) == (first, second)
    assert (len(one), len(two)) == (2, 2)
    assert (start, cut, resumed, end) == pytest.approx((0, 6, 6, 12), abs=0.1)


def test_a_long_gap_is_one_cue_and_another_speakers_cue_falls_in_its_place():
    assert cues(to_srt([said("", "[not transcribed]", 0, 60)])) == [(0, 7, ["[not transcribed]"])]
    both = cues(to_srt([said("Ana", "and so on " * 12, 0, 12), said("Ben", "Yes", 1, 2)]))
    assert [lines[0][:3] for _, _, lines in both][:3] == ["Ana", "Ben", "Ana"]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(
                ["a", "meeting,", "Done.", "好", "你好吗？", "x" * 50, "[noise]", "น้ำ"]
            ),
            st.floats(0, 9),
        ),
        min_size=1,
        max_size=40,
    ),
    st.sampled_from(["", "Ana", "会议室" * 9, "The big room on the second floor (S1)"]),
    st.booleans(),
)
def test_every_cue_fits_and_no_text_is_lost(spoken, name, timed):
    edges = [0, *itertools.accumulate(length_s for _, length_s in spoken)]
    words = [TimedWord(word, edges[n], edges[n + 1]) for n, (word, _) in enumerate(spoken)]
    text = " ".join(word.text for word in words)
    line = replace(said(name, text, 0, edges[-1]), words=tuple(words) if timed else ())

    found = cues(to_srt([line]))

    for start_s, end_s, lines in found:
        assert 0 <= start_s < end_s <= min(start_s + 7.0001, edges[-1] + 0.002)
        assert len(lines) <= 2 and max(map(width, lines)) <= 42
    assert squeezed("".join(lines).rpartition(":")[2] for _, _, lines in found) == squeezed([text])
