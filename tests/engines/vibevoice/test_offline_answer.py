"""The offline model's known failures lose only the stretch in which they happen, and say so."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livekit_vibeasr.core.audio import to_samples, to_seconds
from livekit_vibeasr.engines.vibevoice.decoder import AudioItem
from livekit_vibeasr.engines.vibevoice.offline import engine as offline_engine
from livekit_vibeasr.engines.vibevoice.offline.answer import Answer, read_entries


def entry(start, end, speaker, content):
    fields = {"Start": start, "End": end, "Speaker": speaker, "Content": content}
    kept = {key: value for key, value in fields.items() if value is not None}
    return json.dumps(kept, separators=(",", ":"), ensure_ascii=False)


def summary(transcript):
    return (
        [(to_seconds(s.start), to_seconds(s.end), s.label, s.text) for s in transcript.segments],
        [(to_seconds(gap.start), to_seconds(gap.stop)) for gap in transcript.unfinished],
    )


def read(text, duration_s):
    answer = Answer(duration_s)
    if not answer.feed(text.encode(), stopped=True).done:
        answer.give_up()
    return summary(answer.transcript())


class ScriptedModel:
    """A decoder that gives its next reply, which may be endless, each time it is steered."""

    device = "cpu"

    def __init__(self, vocabulary, replies):
        self.vocabulary, self.replies = vocabulary, iter(replies)
        self.steered, self.num_tokens, self.history = [], 0, None

    def session(self):
        return self

    async def generate(self, request):
        if request.history != self.history:
            text = self.vocabulary.to_bytes([i for i in request.history if isinstance(i, int)])
            self.steered.append(text.decode().partition("assistant\n")[2])
            reply = next(self.replies)
            pieces = [reply] if isinstance(reply, str) else reply
            self.tokens = itertools.chain.from_iterable(map(self.vocabulary.spell, pieces))
        tokens = tuple(itertools.islice(self.tokens, request.max_tokens))
        self.history = request.history + tokens if len(tokens) == request.max_tokens else None
        self.num_tokens += len(tokens)
        return tokens

    def release(self):
        pass

    async def aclose(self):
        pass


@pytest.fixture
def play(offline, monkeypatch):
    async def encode(network, audio, *_):
        return [AudioItem(np.zeros((len(audio) // 3200, 0)))]

    async def play(duration_s, replies):
        offline.decoder = ScriptedModel(offline.checkpoint.vocabulary, replies)
        return summary(await offline.transcribe(np.zeros(to_samples(duration_s), np.float32), ""))

    monkeypatch.setattr(offline_engine, "encode_recording", encode)
    return play


def endless(start, rest):
    return itertools.chain([start], rest)


HELLO = entry(0, 10, 0, "Hello.")
OPEN = f'[{HELLO},{{"Start":10,"End":20.5,"Speaker":1,"Content":"So '
BYE = '30,"Speaker":1,"Content":"Bye."}]'


@pytest.mark.parametrize(
    "failure",
    [
        lambda: endless(OPEN, itertools.repeat("malo, ")),
        lambda: endless(OPEN, itertools.repeat("好")),
        lambda: endless(OPEN, (f"{number} " for number in itertools.count())),
        lambda: OPEN,
    ],
    ids=["word loop", "character loop", "counting", "cut off"],
)
async def test_the_model_goes_on_after_a_failed_segment_in_the_same_context(offline, play, failure):
    segments, unfinished = await play(90, [failure(), BYE.replace("30", "90")])

    assert segments == [(0, 10, 0, "Hello."), (20.5, 90, 1, "Bye.")]
    assert unfinished == [(10, 20.5)]
    assert offline.decoder.steered[1] == (
        f'[{HELLO},{{"Start":10.00,"End":20.50,"Content":"[Unintelligible Speech]"}},'
        '{"Start":20.50,"End":'
    )


@pytest.mark.parametrize(
    "failure",
    [
        lambda: f"[{HELLO}]",
        lambda: f"[{HELLO}",
        lambda: f'[{HELLO},{{"Start":10,"En',
        lambda: endless("[", itertools.repeat(f"{HELLO},")),
        lambda: f"[{HELLO},{entry(31, 40, 0, 'Past the end.')}]",
        lambda: f"[{HELLO},{entry(10, None, 1, 'Bye.')}]",
        lambda: endless(f"[{HELLO}", itertools.repeat("\n")),
    ],
    ids=["early", "unclosed", "cut in a key", "same object", "too late", "no end", "blank lines"],
)
async def test_a_model_that_loses_its_place_is_put_back_and_loses_nothing(play, failure):
    assert await play(30, [failure(), BYE]) == ([(0, 10, 0, "Hello."), (10, 30, 1, "Bye.")], [])


async def test_a_loop_of_segments_keeps_its_first(play):
    loop = (entry(start, start + 1, 0, "Yeah.") + "," for start in itertools.count())

    assert await play(30, [endless("[", loop), BYE]) == (
        [(0, 1, 0, "Yeah."), (7, 30, 1, "Bye.")],
        [(1, 7)],
    )


async def test_a_model_that_only_fails_is_given_up_soon(offline, play):
    replies = (itertools.repeat("no ") for _ in itertools.count())

    assert await play(600, itertools.chain([f"[{HELLO}"], replies)) == (
        [(0, 10, 0, "Hello.")],
        [(10, 600)],
    )
    assert len(offline.decoder.steered) == 5


async def test_a_model_that_crawls_runs_out_of_budget(offline, play):
    crawl = (entry(n / 100, (n + 1) / 100, 0, f"{n}") + "," for n in itertools.count())

    segments, unfinished = await play(30, [crawl])

    assert unfinished == [(segments[-1][1], 30)]
    assert offline.decoder.num_tokens < 3000


@pytest.mark.parametrize(
    "text",
    [
        f"<|im_start|>assistant\n[{HELLO}]<|im_end|>\n<|endoftext|>",
        f"Here it is:\n```json\n[\n  {HELLO}\n]\n```",
        HELLO,
        f"}},[{HELLO},]",
        '[{"Start time": "0.0", "End time": "10", "Speaker ID": "0", "Content": "Hello."}]',
        '[{"End":10.2,"Speaker":0,"Content":" [Noise]Hello.\\ud83d\\n"}]',
    ],
)
def test_wrappings_and_spellings(text):
    assert read(text, 10) == ([(0, 10, 0, "Hello.")], [])


def test_sounds_are_no_segments_and_words_need_no_speaker():
    entries = [
        entry(0, 1, None, "[Silence]"),
        entry(1, 2, 0, "[Music]"),
        entry(2, 3, None, "No, no, no, no, no, no."),
        entry(3, 4, "N/A", 'Type {"Start":9} here.'),
        entry(4, 5, 1, "[Unintelligible Speech]"),
    ]

    assert read(f"[{','.join(entries)}]", 5)[0] == [
        (2, 3, None, "No, no, no, no, no, no."),
        (3, 4, None, 'Type {"Start":9} here.'),
        (4, 5, 1, "[unintelligible]"),
    ]


def test_a_malformed_object_loses_only_its_own_time():
    text = f'[{{"Start":0,"End":900,"Content":"a "b" c"}},{entry(4, 10, 1, "Bye.")}]'

    assert read(text, 10) == ([(4, 10, 1, "Bye.")], [(0, 4)])


def test_an_empty_array_is_whole_only_for_a_short_clip():
    assert (read("[]", 3), read("[]", 60)) == (([], []), ([], [(0, 60)]))


def test_every_recorded_output_yields_its_complete_segments(data):
    paths = sorted((data / "reference" / "model-outputs").glob("offline-*.json"))
    assert paths
    for path in paths:
        recording = json.loads(path.read_bytes())
        raw = recording.get("raw") or json.dumps(recording["segments"])
        expected = json.loads(raw[raw.index("[{") : raw.rindex("}") + 1] + "]")

        segments, _ = read(raw, 300)

        complete = [e.content for e in read_entries(raw) if e.content is not None]
        assert complete == [e["Content"] for e in expected]
        assert segments == [
            (e["Start"], e["End"], e["Speaker"], e["Content"])
            if "malo" not in e["Content"]
            else (e["Start"], e["End"], e["Speaker"], "Prije, što hoćemo, samo malo, malo...")
            for e in expected
            if not e["Content"].startswith("[")
        ]


times = st.one_of(st.integers(-5, 70), st.floats(), st.none(), st.text(max_size=3))
values = st.one_of(st.text(max_size=12), st.none(), st.integers(), st.lists(st.booleans()))
objects = st.builds(entry, times, times, values, values).map(str.encode)
scraps = st.sampled_from([b"[", b"]", b",", b'"', b"\\", b"{", b'{"Start":', b"[" * 3000, b"\xe5"])
cut_objects = st.builds(lambda data, size: data[:size], objects, st.integers(0, 60))


@settings(max_examples=150)
@given(st.lists(st.tuples(objects | cut_objects | scraps | st.binary(), st.booleans())))
def test_no_output_breaks_the_transcript(steps):
    answer = Answer(60)
    for data, stopped in steps:
        if answer.feed(data, stopped=stopped).done:
            break
    transcript = answer.transcript()

    for segment in transcript.segments:
        assert 0 <= segment.start <= segment.end <= to_samples(60) and segment.text.strip()
        segment.model_dump_json()
        assert all(g.stop <= segment.start or segment.end <= g.start for g in transcript.unfinished)
    edges = [edge for gap in transcript.unfinished for edge in (gap.start, gap.stop)]
    assert edges == sorted(edges) and all(0 <= edge <= to_samples(60) for edge in edges)


words = st.text(st.characters(categories=["L", "N"], include_characters='{}",:\\'), min_size=1)


@settings(max_examples=50)
@given(st.lists(words, min_size=1, max_size=6), st.integers(1, 40), st.data())
def test_a_cut_anywhere_keeps_every_complete_object_however_it_arrives(contents, step, data):
    entries = [entry(n, n + 1, n, content).encode() for n, content in enumerate(contents)]
    whole = b"assistant\n[" + b",".join(entries) + b"]"
    text = whole[: data.draw(st.integers(0, len(whole)))]
    answer = Answer(len(contents))

    for start in range(0, len(text), step):
        answer.feed(text[start : start + step], stopped=False)

    complete = [content for content, e in zip(contents, entries, strict=True) if e in text]
    assert [segment.text for segment in answer.transcript().segments] == complete
