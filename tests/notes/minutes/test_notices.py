"""Notices and the reasons for gaps, in each of the page's languages."""

import re

import pytest

from livekit_vibeasr import Gap
from livekit_vibeasr.core.transcript import EVERYONE, NO_WORDS
from livekit_vibeasr.notes.meetings.erasure import ERASED
from livekit_vibeasr.notes.minutes import FailedPart
from livekit_vibeasr.notes.minutes.labels import labels_in
from livekit_vibeasr.notes.minutes.notices import gap_reason
from livekit_vibeasr.notes.minutes.render import to_html, to_markdown
from livekit_vibeasr.notes.recording import outages, recorder, returning, writer
from livekit_vibeasr.notes.store import journal, reconcile
from livekit_vibeasr.room import participants, reader

from .meeting import minutes_of

KINDS = {
    "paused": [journal._REASONS["paused"]],
    "opted_out": [journal._REASONS["opted_out"]],
    "mid_speech": ["the recording stopped or resumed in mid-speech", recorder.RESUMED_LATE],
    "ended": [outages.GONE, outages.REMOVED, outages.LEFT, reconcile.CUT_OFF],
    "later_part": [returning.LATER_PART],
    "erased": [ERASED],
    "connection": [outages.AWAY, outages.NOT_BACK],
    "absent": [outages.STOPPED, returning.HOLE],
    "encrypted": [participants.NO_KEY, participants.WRONG_KEY],
    "unreceived": [participants.UNREADABLE, reader.DROPPED, reader.PACKETS_LOST],
    "unsaved": [writer.UNSAVED],
    "damaged": [reconcile.JOURNAL_LOST, reconcile.AUDIO_LOST, "call.wav is damaged for 2 s"],
    "no_words": [NO_WORDS],
    "untranscribed": [
        "the model failed on it",
        "too much speech was already waiting for the model server",
        "the track was closed before the model server answered",
        "the offline pass is unfinished",
    ],
}


def test_each_reason_is_given_its_own_kind_and_an_unknown_one_stays_english():
    for kind, reasons in KINDS.items():
        for reason in reasons:
            assert gap_reason(reason, "de") == (labels_in("de")[f"gap_{kind}"], "de")
    assert gap_reason("a fire drill", "de") == ("a fire drill", "en")
    assert gap_reason(outages.REMOVED, "en") == (outages.REMOVED, "en")


@pytest.mark.parametrize("language", "zh fr de it ja ko pt ru es".split())
def test_no_english_sentence_is_left_on_a_page_in_another_language(language):
    gaps = [Gap(EVERYONE, 1, 2, "", reason) for reasons in KINDS.values() for reason in reasons]
    lacks = {
        "llm": "m",
        "rejected": {"quote": 7},
        "unreconciled": "the LLM did not answer in time",
        "failed_parts": (FailedPart(first_line=1, last_line=2, reason="the LLM failed"),),
    }
    options = {"language": language, "gaps": gaps, "audio": "mix.mp3", "speech_model": "s"}
    talk = [(EVERYONE, "1"), (EVERYONE, "2")]
    shown = ""
    for status in ("live", "failed", "final"):
        minutes = minutes_of(talk, status=status, kept_live={"u0"}, **options)
        minutes = minutes.model_copy(update=lacks)
        shown += to_markdown(minutes)
        shown += re.sub(r"(?s)<(script|style).*?</\1>", "", to_html(minutes))

    assert not re.findall(r"\b(?:the|The|and|was|is|by|from)\b.{20}", shown)
    assert labels_in(language).keys() == labels_in("de").keys() > labels_in("en").keys()
    assert labels_in(language)["no_notes"].format(start="0:00", end="0:09") in shown
    assert labels_in(language)["gap_ended"] in shown
