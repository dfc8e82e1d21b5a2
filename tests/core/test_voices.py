import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livekit_vibeasr.core.voices import Voice, clustering
from livekit_vibeasr.core.voices.tracker import MAX_SAMPLES
from tests.support.microphone import CALIBRATION, SIZE, Microphone, ready


def voiceprint(name, person, encoder="test"):
    microphone = Microphone(encoder=encoder)
    microphone.rng = np.random.default_rng(99)
    microphone.ids(*(microphone.say(person) for _ in range(4)))
    return microphone.tracker.voiceprint(name)


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    "labels",
    [[None] * 6, [0, 1, 0, 2, 1, 0], [0] * 6, [0, 1, 1, 2, 0, 1], [0, 1, 2, 3, 4, 5]],
    ids=["absent", "right", "collapsed", "swapped", "multiplied"],
)
def test_voices_decide_whatever_the_labels_do(labels, together):
    mic = Microphone()
    segments = [mic.say(person, label) for person, label in zip("abacba", labels, strict=True)]

    assert (mic.ids(*segments) if together else mic.one_by_one(segments)) == "010210"


def test_ids_outlast_a_context_restart_and_a_reconnect():
    mic = Microphone()
    assert mic.ids(mic.say("a", 0), mic.say("b", 1)) == "01"
    assert mic.ids(mic.say("b", 0, context=1), mic.say("a", 1, context=1)) == "10"

    mic.tracker.connected(ready("test"))

    assert mic.ids(mic.say("c", 0, context=2), mic.say("b", 1, context=2)) == "21"


def test_a_new_label_separates_voices_too_alike_to_tell_by_one_turn():
    def ids(second_label):
        mic = Microphone(alike=0.78)
        return mic.one_by_one([mic.say("a", 0), mic.say("b", second_label)])

    assert (ids(0), ids(1)) == ("00", "01")


def test_two_people_who_passed_as_one_are_divided_once_they_have_said_enough():
    mic = Microphone(alike=0.62)

    ids = mic.one_by_one([mic.say(person, seconds=1.2) for person in "aaab" + "ab" * 8])

    assert ids.startswith("0000") and ids.endswith("010101")


def test_an_hour_of_stray_sounds_adds_no_voice_and_a_latecomer_gets_one():
    mic = Microphone()
    for turn in range(60):
        person = "abc"[turn % 3]
        said = [mic.say(person, seconds=20) for _ in range(3)]
        stray = [mic.say(chr(1000 + turn), seconds=0.9, text="Oh, my word. ")] if turn > 4 else []

        assert set(mic.ids(*said, *stray)) <= set("012")

    assert mic.ids(mic.say("d", seconds=3), mic.say("d", seconds=3)) == "33"


def test_fillers_that_sound_alike_are_no_person():
    mic = Microphone()
    said = [mic.say(*each) for _ in range(20) for each in ("a", "b")]
    for index in range(0, 40, 2):
        said.insert(index + 2, mic.say("u", seconds=0.8, text="Um, okay. "))

    assert set(mic.one_by_one(said)) == {"0", "1"}


def test_a_phrase_that_someone_keeps_repeating_is_no_person():
    mic = Microphone(alike=0.6)
    mic.ids(*(mic.say("a", seconds=9) for _ in range(30)))

    assert set(mic.one_by_one(mic.say("p", text="Thank you very much. ") for _ in range(20))) == {
        "0"
    }


def test_the_encoders_calibration_decides_how_alike_two_people_may_be():
    def ids(same_voice):
        mic = Microphone(alike=0.8)
        mic.tracker.connected(
            ready("test", CALIBRATION.model_copy(update={"same_voice": same_voice}))
        )
        return mic.one_by_one(mic.say(person, seconds=9) for person in "abab")

    assert (ids(0.7), ids(0.92)) == ("0000", "0101")


def test_a_known_number_of_people_separates_similar_voices_and_invents_none():
    def ids(people, alike, num_speakers):
        mic = Microphone(alike=alike)
        mic.tracker.num_speakers = num_speakers
        return mic.one_by_one(mic.say(person, seconds=9) for person in people)

    assert ids("ababab", 0.8, None) == "000000"
    assert ids("ababab", 0.8, 2) == ids("ababab", 0.85, 2) == "010101"
    assert ids("aaaaaa", 0.2, 2) == "000000"
    assert set(ids("abcdabcd", 0.2, 2)) == {"0", "1"}
    assert ids("abc", 0.2, 1) == "000"


def test_a_known_number_of_ids_is_not_used_up_by_a_stray_sound():
    mic = Microphone()
    mic.tracker.num_speakers = 2
    said = [mic.say("x", seconds=1), *(mic.say(person, seconds=4) for person in "ababab")]

    assert mic.one_by_one(said) == "0101010"


def test_a_recording_too_long_for_one_matrix_has_the_same_voices(monkeypatch):
    mic = Microphone()
    samples = [clustering.VoiceSample.of(mic.say(person), CALIBRATION) for person in "abcab" * 20]
    monkeypatch.setattr(clustering, "_BLOCK", 30)

    voices = clustering.find_voices(samples, CALIBRATION)

    assert sorted(sorted({"abcab"[index % 5] for index in voice}) for voice in voices) == [
        ["a"],
        ["b"],
        ["c"],
    ]


def test_a_short_reply_goes_to_its_speaker_and_a_short_stranger_gets_no_id():
    mic = Microphone()
    mic.ids(mic.say("a", seconds=4), mic.say("b", seconds=4))

    assert mic.ids(mic.say("a"), mic.say("b", seconds=0.4), mic.say("a")) == "010"
    assert mic.ids(mic.say("c", seconds=0.4, text="Yes. ")) in "01"
    assert mic.ids(mic.say("c")) == "2"


def test_a_segment_without_an_embedding_follows_its_label_or_its_neighbour():
    mic = Microphone()
    mic.ids(mic.say("a", 0), mic.say("b", 1))

    assert mic.ids(mic.say(None, 0, seconds=0.2, gap_s=2)) == "0"
    assert mic.ids(mic.say("b"), mic.say(None, seconds=0.2), mic.say("a", gap_s=2)) == "110"


def test_a_first_word_too_short_to_embed_uses_up_no_id():
    mic = Microphone()

    assert mic.one_by_one([mic.say(None, seconds=0.2), mic.say("a"), mic.say("b")]) == "001"


def test_without_an_encoder_labels_decide_and_no_id_is_reused():
    mic = Microphone(encoder=None)
    assert mic.one_by_one(mic.say(None, label) for label in (None, 0, 1, 0, None)) == "00100"
    assert mic.ids(mic.say(None, 0, context=1)) == "2"


def test_embeddings_of_another_encoder_are_never_compared():
    mic = Microphone()
    mic.ids(mic.say("a"))

    mic.tracker.connected(ready("other"))

    assert mic.ids(mic.say("a")) == "1"


def test_voices_outlast_a_server_without_an_encoder():
    mic = Microphone()
    mic.ids(mic.say("a"), mic.say("b"))
    mic.tracker.connected(ready(None))
    mic.ids(mic.say(None))

    mic.tracker.connected(ready("test"))

    assert mic.ids(mic.say("a")) == "0"


segments = st.tuples(
    st.sampled_from([None, "a", "b", "c"]),
    st.sampled_from([None, 0, 1, 2]),
    st.sampled_from([0.01, 0.3, 1.0, 5.0]),
    st.integers(0, 1),
)


@settings(max_examples=40)
@given(st.lists(st.lists(segments, max_size=8), max_size=6), st.sampled_from([None, "test"]))
def test_a_guess_equals_the_final_and_leaves_no_trace(utterances, encoder):
    mic = Microphone(alike=0.6, enrolled=[voiceprint("Ana", "a")], encoder=encoder)
    for utterance in utterances:
        said = [mic.say(who, label, seconds=s, context=c) for who, label, s, c in utterance]
        before = pickle.dumps(mic.tracker)

        guess = mic.tracker.assign(said, learn=False)

        assert pickle.dumps(mic.tracker) == before
        assert mic.tracker.assign(said, learn=True) == guess
        assert len(guess) == len(said)


@pytest.mark.parametrize("embedding", [(), (0.0,) * SIZE, (float("nan"),) * SIZE])
def test_a_meaningless_embedding_spoils_no_voice(embedding):
    mic = Microphone()
    mic.ids(mic.say("a"))

    assert mic.ids(mic.say("a").model_copy(update={"embedding": embedding})) == "0"
    assert mic.ids(mic.say("b"), mic.say("a")) == "10"


def test_memory_is_bounded_and_a_rare_speaker_outlasts_a_monologue():
    mic, sizes = Microphone(), []
    assert mic.ids(mic.say("b", seconds=8), mic.say("a")) == "01"
    for _ in range(3):
        mic.ids(*(mic.say("a") for _ in range(MAX_SAMPLES)))
        sizes.append(len(pickle.dumps(mic.tracker)))

    assert sizes[-1] < 1.02 * sizes[0]
    assert mic.ids(mic.say("b")) == "0"


def test_an_enrolled_voice_is_named_and_a_stranger_is_not():
    mic = Microphone(enrolled=[voiceprint("Ana", "a"), voiceprint("Cy", "c")])

    voices = mic.tracker.assign([mic.say("b"), mic.say("a", seconds=3)], learn=True)

    assert voices == [Voice("S0"), Voice("S1", "Ana")]


def test_a_name_goes_to_one_voice_only():
    mic = Microphone(alike=0.75, enrolled=[voiceprint("Ana", "a")])
    said = [mic.say("b", 0, seconds=1), mic.say("a", 1, seconds=1)]
    mic.ids(*said)

    voices = mic.tracker.assign(
        [mic.say("b", 0, seconds=9), mic.say("a", 1, seconds=9)], learn=True
    )

    assert [voice.name for voice in voices] == [None, "Ana"]


def test_a_voiceprint_of_another_encoder_names_nobody_and_the_log_says_what_to_do(caplog):
    mic = Microphone(enrolled=[voiceprint("Ana", "a", encoder="other"), voiceprint("Ben", "b")])
    mic.tracker.connected(ready("test"))

    voices = mic.tracker.assign([mic.say("a", seconds=9), mic.say("b", seconds=9)], learn=True)

    assert voices == [Voice("S0"), Voice("S1", "Ben")]
    (message,) = caplog.messages
    assert message.startswith("Ana cannot be named") and "voices add NAME FILE --replace" in message


@pytest.mark.parametrize(
    ("people", "encoder", "message"),
    [
        ("", "test", "has 0.0 s of speech"),
        ("a", "test", "has 2.0 s of speech"),
        ("aaab", "test", "more than one voice"),
        ("aaa", None, "no voice embeddings"),
    ],
)
def test_enrolling_needs_a_few_seconds_of_one_voice(people, encoder, message):
    mic = Microphone(encoder=encoder)
    mic.ids(*map(mic.say, people))

    with pytest.raises(ValueError, match=message):
        mic.tracker.voiceprint("Ana")


@pytest.mark.parametrize(("text", "ids"), [("and then we ", "00"), ("That is all. ", "01")])
def test_a_voice_changes_more_readily_at_the_end_of_a_sentence(text, ids):
    mic = Microphone()
    mic.one_by_one([mic.say("a", 0), mic.say("b", 1), mic.say("b", 1)])

    # The second piece has no embedding, and its label has been the other voice's.
    assert mic.ids(mic.say("a", text=text), mic.say(None, 1)) == ids
