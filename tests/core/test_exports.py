import html
import json

from hypothesis import given
from hypothesis import strategies as st

from livekit_vibeasr.core.exports import one_line, to_seglst, to_srt, to_vtt

from ..support.records import said

LINES = [said("Ben", "你好", 3599.9996, 3661.5), said("Ana", "Good morning.", 0.25, 1.5)]


def test_srt_is_numbered_in_order_of_start():
    assert to_srt(LINES) == (
        "1\n00:00:00,250 --> 00:00:01,500\nAna: Good morning.\n\n"
        "2\n01:00:00,000 --> 01:01:01,500\nBen: 你好\n\n"
    )


def test_vtt_names_the_voice():
    assert to_vtt(LINES) == (
        "WEBVTT\n\n00:00:00.250 --> 00:00:01.500\n<v Ana>Good morning.\n\n"
        "01:00:00.000 --> 01:01:01.500\n<v Ben>你好\n\n"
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

    _, _, cue, _ = to_srt(lines).splitlines()
    assert not set(cue) & set("<>{}\\\x1b")
    *_, cue, _ = to_vtt(lines).splitlines()
    voice, words = cue.removeprefix("<v ").split(">")
    assert "<" not in voice + words
    assert (html.unescape(voice), html.unescape(words)) == (one_line(name), one_line(text))
