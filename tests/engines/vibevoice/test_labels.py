"""The parser, on made-up text and on the real models' recorded output."""

import itertools
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livekit_vibeasr.core.protocol import join_text
from livekit_vibeasr.engines.vibevoice.labels import LabelParser


def parse(*chunks):
    parser, segments = LabelParser(), []
    for index, chunk in enumerate(chunks):
        data = chunk.encode() if isinstance(chunk, str) else chunk
        parser, more = parser.feed(data, range(1000 * index, 1000 * (index + 1)))
        segments += more
    return segments


def turns(segments):
    groups = itertools.groupby(segments, lambda segment: segment.label)
    return [(label, join_text(group)) for label, group in groups]


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([" \n Speaker 0:Hi. \n Speaker 12:Hello ", "there."], [(0, "Hi."), (12, "Hello there.")]),
        (["So \n Speaker 0:yes"], [(None, "So"), (0, "yes")]),
        (["Speaker 2:Applause"], [(2, "Applause")]),
        (["[Silence] [Silence]", "", "[Human Sounds][Music]"], []),
        ([" \n Speaker 0:run.[Silence]", "Stop."], [(0, "run. Stop.")]),
        (["one.", " \n Speaker 0:", "two"], [(None, "one."), (0, "two")]),
        (["I[Unintelligible Speech]did"], [(None, "I [unintelligible] did")]),
        (["Ask Speaker 2: is a[0] [x, y]?"], [(None, "Ask Speaker 2: is a[0] [x, y]?")]),
        ([" \n Spea", "ker 1", ":Go [Noi", "se] on"], [(1, "Go on")]),
        (["今".encode()[:1], "今天".encode()[1:4], "天".encode()[1:]], [(None, "今天")]),
        ([b"a\xe4\xbb", b"b\xff"], [(None, "ab")]),
    ],
)
def test_text_becomes_labelled_words(chunks, expected):
    assert turns(parse(*chunks)) == expected


def test_a_repeated_label_starts_a_segment_that_does_not_touch_the_last():
    segments = parse("\n Speaker 0:One.\n Speaker 0:Two ", "three")

    assert [segment.text for segment in segments] == [" One.", " Two ", "three"]


def test_time_is_shared_by_words_and_tags_but_not_by_labels():
    segments = parse("", "[Silence] \n Speaker 0:abcdef \n Speaker 1:abcde")

    assert [(segment.start, segment.end) for segment in segments] == [(1450, 1750), (1750, 2000)]


@pytest.mark.parametrize("unfinished", [b" \n Speaker 1", b"[Sile", "今".encode()[:2]])
def test_what_an_interruption_leaves_unfinished_is_dropped(unfinished):
    parser, before = LabelParser().feed(b" \n Speaker 3:Well" + unfinished, range(10))
    _, after = parser.interrupted().feed(b"then", range(10))

    assert turns(before + after) == [(3, "Well then")]


PIECES = [
    *(" \n Speaker 0:", " \n Speaker 1:", "\nSpeaker 10:", "Speaker ", "1", ":", "\n", " "),
    *("[Silence]", "[Unintelligible Speech]", "[", "]", "a long phrase of plain words"),
    *("So", "word ", "今天", "é", "🙂", "."),
]


@given(st.lists(st.sampled_from(PIECES), max_size=12), st.sets(st.integers(0, 120)))
def test_where_chunks_are_cut_changes_nothing(pieces, cuts):
    data = "".join(pieces).encode()
    whole = parse(data)

    for edges in ([0, *sorted(cuts), None], range(len(data) + 1)):
        segments = parse(*(data[start:end] for start, end in itertools.pairwise(edges)))
        assert turns(segments) == turns(whole)
        assert join_text(segments) == join_text(whole)
        assert all(a.start <= a.end <= b.start for a, b in itertools.pairwise(segments))


@given(st.lists(st.lists(st.binary(max_size=8) | st.sampled_from(PIECES).map(str.encode))))
def test_any_bytes_give_whole_characters_at_times_within_their_chunk(chunks):
    parser = LabelParser()
    for pieces in chunks:
        parser, segments = parser.feed(b"".join(pieces), range(100, 200))
        assert len(parser.held) < 50
        assert all(100 <= s.start <= s.end <= 200 and s.text.strip().encode() for s in segments)


def test_every_recording_parses_to_the_labels_and_words_written(data):
    paths = sorted((data / "reference" / "model-outputs").glob("stream-*.json"))
    assert paths
    for path in paths:
        recording = json.loads(path.read_bytes())
        chunks = recording.get("chunks") or [recording["raw"]]
        raw = "".join(chunks)
        _, *fields = re.split(r"Speaker (\d+):", raw.replace("[Silence]", " "))
        written = [
            (int(label), " ".join(words.split()))
            for label, words in zip(fields[::2], fields[1::2], strict=True)
        ]

        whole = parse(raw)

        assert [(s.label, join_text([s])) for s in whole] == written, path.name
        assert turns(parse(*chunks)) == turns(whole), path.name
        assert turns(parse(*(bytes([byte]) for byte in raw.encode()))) == turns(whole), path.name
