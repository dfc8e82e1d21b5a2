"""The stream's state machine, against a server in memory and in virtual time."""

import itertools
import random
from collections import deque

import numpy as np
import pytest

from livekit_vibeasr import Gap, Speaker
from livekit_vibeasr.client.events import Flushed, Revision, SpeechEnded, SpeechStarted
from livekit_vibeasr.client.session import StreamSession
from livekit_vibeasr.client.speech import Segmenter, SpeechAudio
from livekit_vibeasr.core.audio import to_samples, to_seconds
from livekit_vibeasr.core.coverage import MIN_WORDLESS_S, REACH_S
from livekit_vibeasr.core.protocol import (
    MAX_UNACKED_SAMPLES,
    Ack,
    Audio,
    Commit,
    Drain,
    ModelInfo,
    Preflight,
    Ready,
    Result,
    Segment,
    Word,
)
from livekit_vibeasr.core.transcript import NO_WORDS

ANA = Speaker("ana", "Ana")
STEP = to_samples(0.1)


def ready(word_times=True, context_samples=0):
    abilities = {"labels": False, "word_times": word_times, "keyterms": False}
    abilities["context_samples"] = context_samples
    return Ready(model=ModelInfo(name="numbers", languages=("en",), **abilities))


class Connection:
    """The server's side. Each 0.1 s of a value other than 0 is a word, which is that number."""

    def __init__(self, window=None, garble=lambda kind, words: words):
        self._garble = garble
        self.replies = deque()
        self.received = []
        self._window = window
        self._id, self._start, self._pcm, self._total = None, 0, [], 0

    def take(self, message):
        self.received.append(message)
        if isinstance(message, Audio):
            if self._id is None:
                self._id, self._start, self._pcm = message.utterance, message.offset, message.pcm
            else:
                assert message.offset == self._start + len(self._pcm)
                self._pcm = np.concatenate([self._pcm, message.pcm])
            self._total += len(message.pcm)
            self.replies.append(Ack(samples=self._total))
            # One sample is replayed after a chunk, so chunks end on the grid, not at a length.
            while self._window and len(self._pcm) > self._window + STEP:
                size = self._window + -self._start % STEP
                self._answer("chunk", size)
                self._start, self._pcm = self._start + size, self._pcm[size:]
        assert message.utterance == self._id
        kind = {Audio: "interim", Preflight: "preflight", Commit: "final"}[type(message)]
        self._answer(kind, len(self._pcm))
        self._id = None if kind == "final" else self._id

    def _answer(self, kind, size):
        start, end = self._start, self._start + size
        words = tuple(
            Word(text=str(self._pcm[at - start]), start=at, end=at + STEP)
            for at in range(start + -start % STEP, end, STEP)
            if self._pcm[at - start]
        )
        words = self._garble(kind, words)
        text = "".join(f"{word.text} " for word in words)
        segments = words and (
            Segment(text=text, start=words[0].start, end=words[-1].end, words=words),
        )
        self.replies.append(
            Result(utterance=self._id, kind=kind, start=start, end=end, segments=segments)
        )


class Stream:
    """A session with a real segmenter before it. `said` has the start of each word, by number."""

    def __init__(self, backlog_s=180.0, continuous=False):
        self.session = StreamSession(ANA, "track", backlog_s=backlog_s, continuous=continuous)
        self.segmenter = Segmenter(0.5, self._hear)
        self.continuous = continuous
        self.connection = None
        self.ready = ready()
        self.garble = lambda kind, words: words
        self.now_s = 0.0
        self.said = {}
        self.stretches = []
        self._events = []

    def _hear(self, audio):
        if audio.boundary:
            self.stretches.append(audio.span)
        self.session.hear(audio, self.now_s)

    def play(self, seconds, *, speech):
        for _ in range(round(seconds * 10)):
            start, number = self.segmenter.end, len(self.said) + 1 if speech else 0
            self.segmenter.append(np.full(STEP, number, np.int16))
            self.now_s += 0.1
            if speech:
                self.said[number] = to_seconds(start)
            if self.continuous:
                self.segmenter.pass_all()
                continue
            if speech:
                self.segmenter.speech(start, start + STEP)
            self.segmenter.advance(start + STEP)

    def say(self, seconds, then_silence_s=0.6):
        self.play(seconds, speech=True)
        self.play(then_silence_s, speech=False)

    def flush(self):
        self.segmenter.flush()
        self.session.flush()

    def connect(self):
        self.connection = Connection(10 * STEP if self.continuous else None, self.garble)
        self.session.connected(self.ready, None, self.now_s)

    def send(self, count=None):
        for message in itertools.islice(iter(self.session.next_message, None), count):
            self.connection.take(message)

    def answer(self, count=10**6):
        for _ in range(min(count, len(self.connection.replies))):
            self.session.receive(self.connection.replies.popleft())

    def settle(self):
        self.send()
        while self.connection.replies:
            self.answer()
            self.send()

    def events(self, kind=object):
        self._events += self.session.take_events()
        return [event for event in self._events if isinstance(event, kind)]

    def utterances(self, kind="final"):
        return [u for each in self.events(Revision) if each.kind == kind for u in each.utterances]


@pytest.fixture
def stream():
    stream = Stream()
    stream.connect()
    return stream


def test_an_utterance_goes_from_interim_to_preflight_to_final_under_one_id(stream):
    for speech_s, silence_s in [(0.2, 0), (0.1, 0.2), (0, 0.3)]:
        stream.say(speech_s, silence_s)
        stream.settle()

    shown = [u for each in stream.events(Revision) for u in each.utterances]
    assert [(u.kind, u.text) for u in shown] == [
        ("interim", "1 2"),
        ("interim", "1 2 3"),
        ("preflight", "1 2 3"),
        ("final", "1 2 3"),
    ]
    assert {(u.id, u.speaker, u.track_id) for u in shown} == {(shown[0].id, ANA, "track")}
    assert [(word.text, word.start_s) for word in shown[-1].words] == [
        ("1", 0.0),
        ("2", 0.1),
        ("3", 0.2),
    ]
    assert stream.events(SpeechStarted | SpeechEnded) == [SpeechStarted(0.0), SpeechEnded(0.3)]


def test_a_new_connection_replays_only_what_has_no_final(stream):
    stream.say(0.2)
    stream.settle()
    stream.say(0.2)
    stream.send()
    stream.now_s += 4
    stream.connect()
    stream.settle()

    assert {message.utterance for message in stream.connection.received} == {1}
    assert [(u.text, u.replayed) for u in stream.utterances()] == [("1 2", False), ("3 4", True)]


@pytest.mark.parametrize(("silence_s", "ends_turn"), [(1.0, False), (2.0, True)])
def test_speech_that_resumes_before_a_slow_final_continues_the_turn(stream, silence_s, ends_turn):
    stream.say(0.2, silence_s)
    stream.say(0.2)
    stream.settle()

    assert [final.ends_turn for final in stream.utterances()] == [ends_turn, True]
    assert len(stream.events(SpeechEnded)) == 1 + ends_turn


def test_a_flush_is_answered_after_the_final_before_it_or_else_at_once(stream):
    stream.flush()
    assert len(stream.events(Flushed)) == 1
    stream.say(0.2, 0)
    stream.flush()
    stream.flush()
    assert len(stream.events(Flushed)) == 1
    stream.settle()

    assert [type(e) for e in stream.events(Revision | Flushed)] == [
        Flushed,
        Revision,
        *[Flushed] * 2,
    ]


def test_no_more_audio_is_sent_than_the_server_may_leave_unacknowledged(stream):
    stream.say(15)
    stream.send()

    assert sum(len(message.pcm) for message in stream.connection.received) == MAX_UNACKED_SAMPLES
    assert stream.session.awaits_answer


def test_a_draining_server_gets_the_open_utterance_and_not_the_next(stream):
    stream.say(0.2, 0)
    stream.send()
    stream.session.receive(Drain())
    assert not stream.session.should_reconnect
    stream.say(0.1)
    stream.say(0.2)
    stream.settle()

    assert [final.text for final in stream.utterances()] == ["1 2 3"]
    assert stream.session.should_reconnect


def test_the_second_failure_on_an_utterance_makes_it_a_gap_and_withdraws_its_text(stream):
    stream.say(0.2, 0)
    stream.settle()
    stream.session.engine_failed()
    assert not stream.events(Gap)
    stream.session.engine_failed()
    stream.connect()
    stream.say(0.2)
    stream.settle()

    assert stream.events(Gap) == [Gap(ANA, 0.0, 0.2, "track", "the model failed on it")]
    (withdrawn,) = [u for each in stream.events(Revision) for u in each.withdrawn]
    assert (withdrawn.id, withdrawn.text) == (stream.utterances("interim")[0].id, "")
    assert [final.text for final in stream.utterances()] == ["3 4"]


def test_a_full_buffer_keeps_the_oldest_speech():
    stream = Stream(backlog_s=1.0)
    stream.say(1.0)
    stream.say(0.3)
    stream.connect()
    stream.settle()

    assert [final.span for final in stream.utterances()] == [(0.0, 1.0)]
    assert [gap.span for gap in stream.events(Gap)] == [(1.6, 1.9)]


@pytest.mark.parametrize(
    "wrong",
    [{"utterance": 1}, {"end": 10**9}, {"kind": "final"}],
    ids=["out of turn", "other audio", "before the commit"],
)
def test_an_answer_that_makes_no_sense_is_refused_and_loses_nothing(stream, wrong):
    stream.say(0.2, 0)
    stream.send()
    with pytest.raises(ValueError, match="utterance"):
        stream.session.receive(stream.connection.replies[-1].model_copy(update=wrong))
    stream.say(0.1)
    stream.settle()

    assert [final.text for final in stream.utterances()] == ["1 2 3"]


@pytest.mark.parametrize(("word_times", "span"), [(True, (0.0, 1.0)), (False, (0.3, 0.8))])
def test_only_a_model_that_says_it_has_no_word_times_is_held_to_the_vads(word_times, span):
    stream, second = Stream(), to_samples(1)
    stream.session.connected(ready(word_times), None, 0.0)
    speech = to_samples(0.3), to_samples(0.8)
    stream.session.hear(SpeechAudio(0, np.ones(second, np.int16), *speech, True, "pause"), 0.0)
    list(iter(stream.session.next_message, None))
    segments = (Segment(text="yes", start=0, end=second),)
    stream.session.receive(
        Result(utterance=0, kind="final", start=0, end=second, segments=segments)
    )

    assert [final.span for final in stream.utterances()] == [span]


def deaf_stream(garble):
    stream = Stream()
    stream.garble = garble
    stream.connect()
    return stream


@pytest.mark.parametrize(("speech_s", "gaps"), [(0.5, []), (1.5, [(0.0, 1.5)])])
def test_speech_with_no_words_is_a_gap_unless_it_is_as_short_as_a_cough(speech_s, gaps):
    stream = deaf_stream(lambda kind, words: ())
    stream.say(speech_s)
    stream.settle()

    assert stream.events(Gap) == [Gap(ANA, *span, "track", NO_WORDS) for span in gaps]


def test_pauses_are_not_speech_that_lacks_words():
    stream = deaf_stream(lambda kind, words: words[:1])
    for _ in range(6):
        stream.say(0.1, 0.4)
    stream.say(0)
    stream.settle()

    assert len(stream.connection.received[-1].speech) == 6
    assert not stream.events(Gap)


@pytest.mark.parametrize(("speech_s", "num_words", "num_gaps"), [(2.0, 20, 0), (0.3, 0, 1)])
def test_a_final_never_withdraws_an_interim_in_silence(speech_s, num_words, num_gaps):
    stream = deaf_stream(lambda kind, words: words if kind == "interim" else ())
    stream.say(speech_s)
    stream.settle()

    assert sum(len(final.words) for final in stream.utterances()) == num_words
    assert len(stream.events(Gap)) == num_gaps


def test_a_new_connection_first_gets_the_latest_speech_as_context_and_repeats_no_final():
    stream = Stream()
    stream.ready = ready(context_samples=6 * STEP)
    stream.connect()
    stream.say(0.5)
    stream.say(0.1)
    stream.settle()
    stream.connect()
    stream.say(0.1)
    stream.settle()

    context, commit, *rest = stream.connection.received
    assert context.pcm[::STEP].tolist() == [0, 0, 0, 6, 0, 0]
    assert commit == Commit(utterance=1)
    assert {message.utterance for message in rest} == {2}
    assert [final.text for final in stream.utterances()] == ["1 2 3 4 5", "6", "7"]


def test_audio_that_the_vad_never_judged_is_a_gap_when_the_stream_is_abandoned(stream):
    stream.session.abandon("it was closed", range(STEP, 10 * STEP))

    assert stream.events(Gap) == [Gap(ANA, 0.1, 1.0, "track", "it was closed")]


def disturb(stream, rng, *, faults):
    """Do things in a random order, and then let the stream end. Return how many flushes it had."""
    num_flushes = 1
    actions = {"say": 6, "flush": 1, "send": 5, "answer": 5, "connect": 1, "drain": 0.5}
    actions |= {"fail": 1.5 * faults, "abandon": 0.1 * faults}
    stream.connect()
    for action in rng.choices(list(actions), list(actions.values()), k=60):
        match action:
            case "say":
                long_s = 31 if rng.random() < 0.01 else 2
                stream.say(rng.uniform(0, long_s), rng.choice([0, 0.1, 0.3, 0.6, 2]))
            case "flush":
                num_flushes += 1
                stream.flush()
            case "send":
                stream.send(rng.randint(1, 20))
            case "answer":
                stream.answer(rng.randint(1, 20))
            case "drain":
                stream.session.receive(Drain())
            case "fail":
                stream.session.engine_failed()
            case "abandon":
                stream.session.abandon("it was closed")
        if action in ("connect", "fail", "abandon") or stream.session.should_reconnect:
            stream.connect()
    stream.flush()
    stream.connect()
    stream.settle()
    assert stream.session.is_idle
    return num_flushes


@pytest.mark.parametrize("continuous", [False, True], ids=["vad", "no vad"])
def test_in_any_order_of_events_each_word_ends_in_exactly_one_final_or_one_gap(continuous):
    outcomes = set()
    for seed in range(50):
        rng = random.Random(seed)
        stream = Stream(rng.choice([2.0, 10.0, 180.0]), continuous)
        num_flushes = disturb(stream, rng, faults=True)

        written = [int(word) for final in stream.utterances() for word in final.text.split()]
        assert written == sorted(written), seed
        lost = stream.events(Gap)
        for number, start_s in stream.said.items():
            gaps = [gap for gap in lost if gap.start_s < start_s + 0.05 < gap.end_s]
            assert written.count(number) + len(gaps) == 1, (seed, number)
        assert len(stream.events(Flushed)) == num_flushes, seed
        edges = [type(edge) for edge in stream.events(SpeechStarted | SpeechEnded)]
        assert edges == [SpeechStarted, SpeechEnded] * (len(edges) // 2), seed
        last_shown = {
            u.id: u for each in stream.events(Revision) for u in (*each.withdrawn, *each.utterances)
        }
        assert all(u.is_final or not u.text for u in last_shown.values()), seed
        outcomes |= {gap.reason for gap in stream.events(Gap)} | {bool(written)}
    assert len(outcomes - {False}) == 4


def test_with_no_fault_but_reconnects_each_stretch_of_speech_is_exactly_one_final():
    for seed in range(50):
        stream = Stream(backlog_s=3600)
        stream.ready = ready(context_samples=seed % 2 * to_samples(6))
        disturb(stream, random.Random(seed), faults=False)

        finals = stream.utterances()
        assert (len(finals), stream.events(Gap)) == (len(stream.stretches), []), seed
        for final, stretch in zip(finals, stream.stretches, strict=True):
            assert final.span == pytest.approx(stretch, abs=0.1), seed


def test_whatever_an_engine_returns_every_second_of_speech_has_words_or_a_gap():
    def garble(kind, words):
        first, last = sorted(rng.randint(0, len(words)) for _ in range(2))
        astray = rng.randint(-30, 30) * STEP
        moved = (Word(text=w.text, start=w.start + astray, end=w.end + astray) for w in words)
        blank = (Word(text=" ", start=w.start, end=w.end) for w in words)
        answers = [(), words[:first], words[last:], words[:first] + words[last:], moved, blank]
        return tuple(rng.choice([words, words[::-1], *answers, *[()] * deafness]))

    num_gaps = 0
    for seed in range(30):
        rng = random.Random(seed)
        deafness = rng.choice([0, 200])
        stream = Stream(backlog_s=3600)
        stream.garble, stream.ready = garble, ready(word_times=bool(seed % 3))
        disturb(stream, rng, faults=bool(seed % 2))

        words = [word for final in stream.utterances() for word in final.words if word.text.strip()]
        covered = [(word.start_s - REACH_S, word.end_s + REACH_S) for word in words]
        covered += [gap.span for gap in stream.events(Gap)]
        num_gaps += sum(gap.reason == NO_WORDS for gap in stream.events(Gap))
        for stretch in stream.stretches:
            run = 0  # steps of speech in a row with neither
            for at_s in (at_s + 0.05 for at_s in stream.said.values()):
                if stretch.start_s < at_s < stretch.end_s:
                    run = 0 if any(low <= at_s <= high for low, high in covered) else run + 1
                    assert run <= MIN_WORDLESS_S * 10, (seed, at_s)
    assert num_gaps > 10
