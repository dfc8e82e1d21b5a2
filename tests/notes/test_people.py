"""The offline model's labels on a shared microphone, checked against made-up embeddings."""

import numpy as np

from livekit_vibeasr import Speaker, Utterance
from livekit_vibeasr.core.voices.embeddings import EmbeddingStats
from livekit_vibeasr.notes.final_pass.transcript import WorkingTranscript
from livekit_vibeasr.notes.final_pass.voices import LabelledSegment, find_people
from livekit_vibeasr.notes.store.journal import Journal


def segments(people, labels, parts=None, embedded=True):
    """A segment of 5 s for each letter. Strangers are about as alike as Resemblyzer finds them."""
    rng = np.random.default_rng(0)
    common, *own = rng.normal(size=(4, 256)) / 16
    heard = []
    for index, (person, label) in enumerate(zip(people, labels, strict=True)):
        vector = 0.84 * common + 0.54 * own["xyz".index(person)] + 0.37 * rng.normal(size=256) / 16
        evidence = EmbeddingStats.of(tuple(vector) if embedded else None, 5)
        part = int(parts[index]) if parts else 0
        heard.append(
            LabelledSegment(part, label.strip("?") or None, (5 * index, 5 * index + 5), evidence)
        )
    return heard


def live(voices, names=None):
    speakers = (Speaker("room", (names or {}).get(v, f"Room (S{v})"), f"S{v}") for v in voices)
    return [Utterance("", who, "x", 5 * n, 5 * n + 5) for n, who in enumerate(speakers)]


def found(heard, lines=()):
    people = find_people(heard, lines)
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
    heard = segments("xyyx", "ABAB", "0011", embedded=False)

    assert found(heard, live("0110")) == "xyyx"
    assert found(heard, live("0000")) == "xyzw"


def named(people, lines):
    lines = WorkingTranscript(Journal(finals=lines)).attribute_voices("room", lines, people, {})
    return list(dict.fromkeys((line.speaker.voice, line.speaker.name) for line in lines))


def test_a_person_keeps_their_live_id_and_enrolled_name():
    assert named("xyxy", live("1010", {"1": "Ana"})) == [("S1", "Ana"), ("S0", "room (S0)")]


def test_a_live_voice_that_collapsed_gives_nobody_its_id_or_name():
    assert named("xyzxyz", live("000000", {"0": "Ana"})) == [
        (f"S{n}", f"room (S{n})") for n in (1, 2, 3)
    ]
