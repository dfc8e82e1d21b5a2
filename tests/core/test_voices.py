import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livekit_vibeasr.core.audio import to_samples
from livekit_vibeasr.core.protocol import ModelInfo, Ready, Segment
from livekit_vibeasr.core.voices import Voice, VoiceTracker
from livekit_vibeasr.core.voices.tracker import MAX_VOICES

SIZE = 256


def unit(vector):
    return vector / np.linalg.norm(vector)


def ready(encoder, word_times=False):
    model = ModelInfo(name="m", languages=(), labels=True, word_times=word_times, keyterms=False)
    return Ready(model=model, voice_encoder=encoder)


class Microphone:
    """Makes segments whose embeddings are as noisy as real ones. People have cosine `alike`."""

    def __init__(self, alike=0.65, enrolled=(), encoder="test"):
        self.alike = alike
        self.rng = np.random.default_rng(0)
        self.clock = 0
        self.tracker = VoiceTracker(enrolled)
        self.tracker.connected(ready(encoder))

    def say(self, person, label=None, *, seconds=2.0, context=0, gap_s=0.3):
        """`person` is a letter, or None for a segment without an embedding."""
        start = self.clock + to_samples(gap_s)
        self.clock = start + to_samples(seconds)
        embedding = person and tuple(unit(self._voice(person) + self._noise(seconds)).tolist())
        return Segment(
            text="x ",
            start=start,
            end=self.clock,
            label=label,
            context=context,
            embedding=embedding,
        )

    def ids(self, *segments, learn=True):
        """Assign one utterance, and return its ids' numbers as a string."""
        return "".join(voice.id[1:] for voice in self.tracker.assign(segments, learn=learn))

    def one_by_one(self, segments):
        return "".join(self.ids(segment) for segment in segments)

    def _voice(self, person):
        own, shared = (unit(np.random.default_rng(n).normal(size=SIZE)) for n in (ord(person), 1))
        return np.sqrt(self.alike) * shared + np.sqrt(1 - self.alike) * own

    def _noise(self, seconds):
        return unit(self.rng.normal(size=SIZE)) * np.sqrt(0.4 * seconds**-0.65)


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

    assert mic.ids(mic.say("c", 0), mic.say("b", 1)) == "21"


def test_a_new_label_separates_voices_too_alike_to_tell_by_one_turn():
    def ids(second_label):
        mic = Microphone(alike=0.85)
        return mic.one_by_one([mic.say("a", 0), mic.say("b", second_label)])

    assert (ids(0), ids(1)) == ("00", "01")


def test_two_people_who_passed_as_one_are_divided_once_they_have_said_enough():
    mic = Microphone(alike=0.84)

    ids = mic.one_by_one([mic.say(person, seconds=1.2) for person in "aaab" + "ab" * 8])

    assert ids.startswith("0000") and ids.endswith("010101")


@pytest.mark.parametrize(("turns_before", "expected"), [(10, "1"), (200, "0")])
def test_late_in_a_meeting_a_slightly_odd_turn_is_no_newcomer(turns_before, expected):
    mic = Microphone(alike=0.79)
    for _ in range(turns_before // 10):
        mic.ids(*(mic.say("a") for _ in range(10)))

    assert mic.ids(mic.say("b", gap_s=2)) == expected
    mic.alike = 0.5
    assert mic.ids(mic.say("c")) == str(int(expected) + 1)


def test_an_id_given_by_mistake_is_retired_and_never_reused():
    mic = Microphone()
    mic.ids(mic.say("a", 0))
    mic.ids(mic.say(None, 1, seconds=0.2))

    assert mic.one_by_one([mic.say("a", 1), mic.say("a", 1), mic.say("b", 2)]) == "002"


def test_a_short_reply_goes_to_its_speaker_and_a_short_stranger_gets_no_id():
    mic = Microphone()
    mic.ids(mic.say("a", seconds=4), mic.say("b", seconds=4))

    assert mic.ids(mic.say("a"), mic.say("b", seconds=0.4), mic.say("a")) == "010"
    assert mic.ids(mic.say("c", seconds=0.4)) in "01"
    assert mic.ids(mic.say("c")) == "2"


def test_a_segment_without_an_embedding_follows_its_label_or_its_neighbour():
    mic = Microphone()
    mic.ids(mic.say("a", 0), mic.say("b", 1))

    assert mic.ids(mic.say(None, 0, seconds=0.2, gap_s=2)) == "0"
    assert mic.ids(mic.say("b"), mic.say(None, seconds=0.2), mic.say("a", gap_s=2)) == "110"


def test_a_voice_first_known_by_its_label_keeps_its_id_when_it_is_heard():
    mic = Microphone()
    segments = [mic.say("a", 0), mic.say(None, 1, seconds=0.2), mic.say("c", 2), mic.say("b", 1)]

    assert mic.one_by_one(segments) == "0121"


def test_without_an_encoder_labels_decide_and_no_id_is_reused():
    mic = Microphone(encoder=None)
    assert mic.one_by_one(mic.say(None, label) for label in (None, 0, 1, 0, None)) == "00100"
    assert mic.ids(mic.say(None, 0, context=1)) == "2"

    mic.tracker.connected(ready(None))

    assert mic.ids(mic.say(None, 0)) == "3"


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
    mic = Microphone(alike=0.8, enrolled=[voiceprint("Ana", "a")], encoder=encoder)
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


def test_memory_is_bounded_and_a_regular_speaker_outlasts_a_crowd():
    mic, sizes = Microphone(alike=0.5), []
    for number in range(3 * MAX_VOICES):
        guest = mic.say(chr(1000 + number), 1, context=number)
        assert mic.ids(mic.say("a", 0, context=number), guest) == f"0{number + 1}"
        sizes.append(len(pickle.dumps(mic.tracker)))

    assert sizes[-1] < 1.02 * sizes[2 * MAX_VOICES]


def test_an_enrolled_voice_is_named_and_a_stranger_is_not():
    mic = Microphone(enrolled=[voiceprint("Ana", "a"), voiceprint("Cy", "c")])

    voices = mic.tracker.assign([mic.say("b"), mic.say("a", seconds=3)], learn=True)

    assert voices == [Voice("S0"), Voice("S1", "Ana")]


def test_a_name_goes_to_one_voice_only():
    mic = Microphone(alike=0.9, enrolled=[voiceprint("Ana", "a")])
    said = [mic.say("b", 0, seconds=1), mic.say("a", 1, seconds=1)]
    mic.ids(*said)

    voices = mic.tracker.assign(
        [mic.say("b", 0, seconds=9), mic.say("a", 1, seconds=9)], learn=True
    )

    assert [voice.name for voice in voices] == [None, "Ana"]


def test_a_voiceprint_of_another_encoder_names_nobody():
    mic = Microphone(enrolled=[voiceprint("Ana", "a", encoder="other")])

    assert mic.tracker.assign([mic.say("a", seconds=9)], learn=True) == [Voice("S0")]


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


@pytest.mark.parametrize(("word_times", "ids"), [(False, "00"), (True, "01")])
def test_the_models_info_says_whether_a_cut_without_a_pause_is_only_a_chunks_edge(word_times, ids):
    mic = Microphone()
    mic.tracker.connected(ready("test", word_times))
    mic.one_by_one([mic.say("a", 0), mic.say("b", 1)])

    # The second piece has no embedding, and its label has been the other voice's once.
    assert mic.ids(mic.say("a"), mic.say(None, 1, gap_s=0)) == ids
