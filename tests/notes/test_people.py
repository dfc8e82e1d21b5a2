"""The offline model's labels on a shared microphone, checked against made-up embeddings."""

from dataclasses import replace

import pytest

from livekit_vibeasr import Speaker, TimedWord, Utterance
from livekit_vibeasr.notes.final_pass.transcript import WorkingTranscript
from livekit_vibeasr.notes.final_pass.voices import VoicedSegment, find_people
from livekit_vibeasr.notes.store.journal import Journal
from tests.support.microphone import CALIBRATION, Microphone


def segments(people, labels, parts=None, encoders=None, alike=0.2):
    """A segment of 5 s for each letter. A label of "?" or an encoder of "-" is none."""
    mic, heard = Microphone(alike), []
    for index, (person, label) in enumerate(zip(people, labels, strict=True)):
        encoder = (encoders[index].strip("-") or None) if encoders else "test"
        segment = mic.say(
            person if encoder else None,
            None if label == "?" else ord(label),
            seconds=5,
            context=int(parts[index]) if parts else 0,
            gap_s=0,
        )
        heard.append(VoicedSegment(segment, encoder, encoder and CALIBRATION))
    return heard


def live(voices, names=None):
    speakers = (Speaker("room", (names or {}).get(v, f"Room (S{v})"), f"S{v}") for v in voices)
    return [Utterance("", who, "x", 5 * n, 5 * n + 5) for n, who in enumerate(speakers)]


def found(heard, lines=(), **known):
    people, _ = find_people(heard, lines, **known)
    return "".join("xyzw"[list(dict.fromkeys(people)).index(person)] for person in people)


def test_right_labels_are_kept():
    assert found(segments("xyzxyzxyzxyz", "ABCABCABCABC")) == "xyzxyzxyzxyz"


def test_a_label_that_covers_three_voices_is_divided():
    assert found(segments("xyzxyzxyzxyz", "A" * 12)) == "xyzxyzxyzxyz"


def test_two_labels_for_one_voice_are_joined():
    assert found(segments("xxxxyyxxxx", "AAAABBCCCC")) == "xxxxyyxxxx"


def test_a_segment_under_the_wrong_label_or_none_goes_to_its_voice():
    assert found(segments("xyxyxyxyyx", "ABABABABA?")) == "xyxyxyxyyx"


def test_voices_link_the_labels_of_different_parts():
    assert found(segments("xyxyyzxy", "ABABABCA", "00001111")) == "xyxyyzxy"


def test_without_embeddings_the_live_voices_link_the_parts_and_nothing_is_guessed():
    heard = segments("xyyx", "ABAB", "0011", encoders="----")

    assert found(heard, live("0110")) == "xyyx"
    assert found(heard, live("0000")) == "xyzw"


def test_labels_keep_apart_voices_too_alike_to_tell_by_ear():
    assert found(segments("xyxyxy", "??????", alike=0.8)) == "xxxxxx"
    assert found(segments("xyxyxy", "ABABAB", alike=0.8)) == "xyxyxy"


def test_a_label_of_their_own_keeps_someone_who_says_one_sentence_in_an_hour():
    assert found(segments("xy" * 360 + "z", "AB" * 360 + "C")).endswith("xyz")


@pytest.mark.parametrize(
    ("alike", "names", "first"), [(0.2, {}, "xyz"), (0.6, {"0": "Ana"}, "xyz"), (0.6, {}, "xy")]
)
def test_a_host_who_only_opens_a_long_meeting_stays_if_named_or_distinct(alike, names, first):
    heard = segments("z" + "xy" * 150, "?" * 301, alike=alike)
    opening = heard[0].segment.model_copy(update={"text": "Welcome to you all."})
    heard[0] = replace(heard[0], segment=opening)

    assert set(found(heard, live("0" + "12" * 150, names))) == set(first)


def test_the_number_of_people_is_kept_to():
    assert set(found(segments("xyzxyzxy", "ABCABCAB"), num_speakers=2)) == {"x", "y"}


def test_the_live_voices_link_what_two_encoders_heard():
    assert found(segments("xyyx", "????", encoders="aabb"), live("0110")) == "xyyx"


def test_a_voiceprint_names_a_person_who_had_no_name_live():
    mic = Microphone()
    mic.ids(mic.say("y", seconds=9))

    people, names = find_people(segments("xyxy", "????"), [], [mic.tracker.voiceprint("Ana")])

    assert [names.get(person) for person in people] == [None, "Ana", None, "Ana"]


def test_a_name_that_the_pass_gives_to_someone_else_is_not_kept():
    lines = live("01", {"0": "Ana"})
    named = WorkingTranscript(Journal(finals=lines)).attribute_voices(
        "room", lines, "xy", {"y": "Ana"}
    )

    assert [line.speaker.name for line in named] == ["room (S0)", "Ana"]


def named(people, lines):
    lines = WorkingTranscript(Journal(finals=lines)).attribute_voices("room", lines, people, {})
    return list(dict.fromkeys((line.speaker.voice, line.speaker.name) for line in lines))


def test_a_person_keeps_their_live_id_and_enrolled_name():
    assert named("xyxy", live("1010", {"1": "Ana"})) == [("S1", "Ana"), ("S0", "room (S0)")]


def test_a_live_voice_that_collapsed_gives_nobody_its_id_or_name():
    assert named("xyzxyz", live("000000", {"0": "Ana"})) == [
        (f"S{n}", f"room (S{n})") for n in (1, 2, 3)
    ]


def test_a_line_that_runs_across_a_live_change_of_speaker_is_divided():
    def line(start_s, end_s):
        words = tuple(TimedWord(f"w{at}", at, at + 1) for at in range(start_s, end_s))
        text = " ".join(word.text for word in words)
        return Utterance("", Speaker("room", ""), text, start_s, end_s, words=words)

    transcript = WorkingTranscript(Journal(finals=live("0101")))
    lines = [line(0, 5), line(5, 10), line(10, 17)]

    *_, before, after = transcript.attribute_voices("room", lines, "xyx", {})

    assert (before.speaker.voice, before.text) == ("S0", "w10 w11 w12 w13 w14")
    assert (after.speaker.voice, after.text) == ("S1", "w15 w16")
