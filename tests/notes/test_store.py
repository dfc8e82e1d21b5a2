"""The meeting format."""

import json
import os
import resource
import shutil
import stat
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as budget
from hypothesis import strategies as st

from livekit_vibeasr import Speaker, TimedWord, Utterance
from livekit_vibeasr.core.audio import to_samples
from livekit_vibeasr.core.transcript import TrackKey
from livekit_vibeasr.media import read_audio
from livekit_vibeasr.notes.minutes import load_minutes
from livekit_vibeasr.notes.recording import takes
from livekit_vibeasr.notes.store import flac
from livekit_vibeasr.notes.store.audio import AudioReader, RecordedAudio
from livekit_vibeasr.notes.store.folder import MeetingBusy, MeetingError, MeetingFolder, new_path
from livekit_vibeasr.notes.store.journal import Journal, encode
from livekit_vibeasr.notes.store.schema import Header, Said
from tests.notes.support import (
    TALK,
    audio_of,
    finish,
    journal_of,
    record,
    recorded,
    serving,
    turns,
    words_in,
)

STORED = Path(__file__).with_name("meeting-v1")
LINES = (STORED / "journal.jsonl").read_bytes().splitlines(keepends=True)
HEADER = Header(title="Stand-up", started_at=datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC))
NOISE = np.random.default_rng(0).integers(-32768, 32768, to_samples(3), dtype=np.int16)
ANA = TrackKey("ana", "TR_1")


@pytest.fixture
def stored(tmp_path):
    """A version 1 meeting, with a record of every type, that was killed. Never regenerate it."""
    return shutil.copytree(STORED, tmp_path / "meeting")


async def test_a_version_1_meeting_opens_and_can_be_finished(stored, server):
    assert {who: words_in(pcm) for who, pcm in audio_of(stored, cleaned=True).items()} == {
        "ana": "good morning bye",
        "ben": "hello there yes please",
    }

    minutes = await finish(server.url, stored)

    assert (minutes.title, minutes.metadata) == ("Planning", {"ticket": 7})
    assert minutes.started_at.isoformat() == "2026-01-02T03:04:05+01:00"
    assert turns(minutes) == [
        ("Ana Lee", "GOOD MORNING"),
        ("Benjamin", "HELLO THERE"),
        ("Agent", "Noted."),
        ("Benjamin", "YES PLEASE"),
        ("Ana Lee", "BYE"),
    ]
    assert [(gap.start_s, gap.speaker_id) for gap in minutes.gaps] == [(0.1, "cy"), (3.0, None)]
    assert server.offline.calls[0][1] == "Ana Lee, Ben, Cy, Agent, Kubernetes\nThe launch"


async def test_a_version_1_final_transcript_opens_with_no_audio_and_no_server(stored, server):
    shutil.rmtree(stored / "audio")
    shutil.copy(STORED.with_name("final-v1.json"), stored / "final.json")

    minutes = await finish(server.url, stored)

    assert (minutes.status, minutes.speech_model) == ("final", "offline")
    assert [(e.speaker, e.text, e.live) for e in minutes.lines] == [
        ("Ana Lee (S0)", "Good morning.", False),
        ("Benjamin", "hello there", True),
    ]


def test_a_newer_version_is_refused_and_left_alone(stored):
    (stored / "meeting.json").write_text('{"version": 2, "title": {"now": "an object"}}')
    before = sorted(stored.iterdir())

    with pytest.raises(MeetingError, match=r"format 2.*up to 1.*upgrade"):
        MeetingFolder.open(stored)

    assert sorted(stored.iterdir()) == before


@pytest.mark.parametrize("text", ["", "[]", '{"version": "1"}', '{"version": 1}', "\udcff"])
def test_a_damaged_header_with_no_journal_is_named(stored, text):
    (stored / "meeting.json").write_text(text, errors="surrogateescape")
    (stored / "journal.jsonl").write_text('{"type": "of another program"}')

    with pytest.raises(MeetingError, match=r"meeting\.json is damaged"):
        MeetingFolder.open(stored)


def test_records_and_fields_of_later_releases_are_passed_over():
    later = [json.dumps(json.loads(line) | {"new": 1}).encode() + b"\n" for line in LINES[:-1]]

    assert Journal.parse([b'{"type": "applause"}\n', *later]) == Journal.parse(LINES)


def test_a_journal_saved_by_a_windows_editor_reads_the_same():
    edited = b"\xef\xbb\xbf" + b"".join(LINES).replace(b"\n", b"\r\n")

    assert Journal.parse(edited.splitlines(keepends=True)) == Journal.parse(LINES)


def test_a_journal_cut_at_any_byte_keeps_every_whole_line():
    whole = b"".join(LINES)
    for end in range(len(whole)):
        lines = whole[:end].splitlines(keepends=True)
        journal = Journal.parse(lines)
        complete = [line for line in lines if line.rstrip().endswith(b"}")]
        assert (journal, journal.num_damaged) == (Journal.parse(complete), 0)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


@st.composite
def wrong_lines(draw):
    fields = json.loads(draw(st.sampled_from(LINES[:-1])))
    fields[draw(st.sampled_from(sorted(fields)))] = draw(json_values)
    return json.dumps(fields).encode()


@budget(max_examples=300)
@given(st.binary() | wrong_lines() | st.just(b"[" * 100_000), st.integers(0, len(LINES) - 1))
def test_a_wrong_line_costs_no_other(wrong, index):
    journal = Journal.parse([*LINES[:index], wrong + b"\n", *LINES[index:]])

    clean = Journal.parse(LINES)
    assert {Said.of(line) for line in clean.finals} <= set(map(Said.of, journal.finals))
    assert all(take in journal.takes for take in clean.takes)
    assert 0 <= journal.end_s < float("inf")
    assert journal.unrecorded(journal.end_s)


@given(st.text())
def test_any_text_is_one_line_and_comes_back(text):
    final = Utterance("live-0", Speaker(text, text), text, 0, 1, words=(TimedWord(text, 0, 1),))
    said = Said.of(final)

    assert encode(said).count(b"\n") == 1
    assert Journal.parse([encode(said)]).finals == [final]


@given(st.text() | st.sampled_from(["../../x", "/etc", "a\\b", ".", "CON", "\0", "会" * 999]))
def test_no_title_steers_the_path(title):
    path = new_path(Path("meetings"), title, HEADER.started_at)

    assert path.parent == Path("meetings")
    assert path.name.startswith("2026-01-02_030405_")
    assert len(path.name.encode()) < 255
    assert all(char.isalnum() or char in "-_" for char in path.name)


async def test_a_folder_is_private_and_no_name_is_in_a_path(server, tmp_path):
    who = Speaker("../../ana", "/tmp/<b>Ana</b>")
    taker = await record(server.url, tmp_path / "meetings", {who: TALK["ana"]}, title="../up")
    await taker.write_minutes()

    paths = list(tmp_path.rglob("*"))
    assert [path for path in paths if taker.folder not in path.parents] == [
        tmp_path / "meetings",
        taker.folder,
    ]
    assert not any("ana" in path.name for path in paths)
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600, 0o700}


async def test_a_folder_is_never_overwritten(server, tmp_path):
    first, second = [await recorded(server.url, tmp_path, {}, title="Same") for _ in range(2)]

    assert first != second
    with pytest.raises(MeetingError, match="never overwritten"):
        MeetingFolder.create(first, HEADER)


def test_a_meeting_is_open_once_at_a_time(tmp_path):
    with MeetingFolder.create(tmp_path, HEADER), pytest.raises(MeetingBusy):
        MeetingFolder.open(tmp_path)

    with MeetingFolder.open(tmp_path) as meeting:
        assert meeting.header == HEADER


def write(folder, blocks, finish=True):
    with MeetingFolder.create(folder, HEADER) as meeting:
        out = takes.FolderAppender(meeting)
        for block in blocks:
            out.write_audio([block])
        out.finish_audio() if finish else out.abandon_audio()
        out.flush_journal()
        return RecordedAudio(meeting, meeting.read_journal())


def test_audio_is_lossless_on_the_meeting_clock_across_takes(tmp_path, monkeypatch):
    monkeypatch.setattr(takes, "MAX_TAKE", to_samples(4))
    expected = np.zeros(to_samples(40), np.int16)
    starts = [to_samples(start_s) for start_s in (1.01, 4.01, 8.0, 30.0)]
    for start in starts:
        expected[start : start + len(NOISE)] = NOISE

    reader = AudioReader(write(tmp_path, [takes.TrackBlock(ANA, start, NOISE) for start in starts]))

    for start_s, end_s in ((0, 40), (5, 9), (9, 31), (2, 2.5)):
        wanted = expected[to_samples(start_s) : to_samples(end_s)]
        assert np.array_equal(reader.read(ANA, start_s, end_s), wanted)
    assert not reader.damaged
    assert np.array_equal(np.concatenate([*read_audio(tmp_path / "audio/00002.flac")]), NOISE)


def test_a_moment_that_comes_twice_is_written_once(tmp_path):
    blocks = [takes.TrackBlock(ANA, 0, NOISE[:2000]), takes.TrackBlock(ANA, 1000, NOISE[1000:])]

    assert np.array_equal(AudioReader(write(tmp_path, blocks)).read(ANA, 0, 3), NOISE)


def test_a_cleaned_take_hides_nothing_outside_itself(tmp_path):
    quiet = np.ones(1000, np.int16)
    cleaned = [takes.TrackBlock(ANA, offset, quiet, cleaned=True) for offset in (0, 5000)]
    expected = NOISE.copy()
    expected[:1000] = expected[5000:6000] = 1

    both = AudioReader(write(tmp_path, [takes.TrackBlock(ANA, 0, NOISE), *cleaned])).read_both(
        ANA, 0, 3
    )

    assert np.array_equal(both, [NOISE, expected])


def test_an_audio_file_cut_at_any_point_gives_what_it_has(tmp_path):
    recording = write(tmp_path, [takes.TrackBlock(ANA, 0, NOISE)], finish=False)
    path = tmp_path / "audio/00000.flac"
    whole = path.read_bytes()

    assert recording.end_s > 2.85
    for size in (0, 3, 30, 42, 50, 100, *range(5000, len(whole), 20_011)):
        path.write_bytes(whole[:size])
        heard = np.concatenate([NOISE[:0], *(pcm for _, pcm in flac.decode(path))])
        assert np.array_equal(heard, NOISE[: len(heard)])
        assert flac.count_samples(path) == len(heard) >= size // 2 - to_samples(0.25)


def test_hundreds_of_tracks_are_read_with_few_files_open(tmp_path, monkeypatch):
    monkeypatch.setattr(takes, "sync", lambda _: None)
    tracks = [TrackKey("ana", str(number)) for number in range(300)]
    blocks = [takes.TrackBlock(e, to_samples(int(e.id)), NOISE[:5000]) for e in tracks]
    reader, limits = (
        AudioReader(write(tmp_path, blocks)),
        resource.getrlimit(resource.RLIMIT_NOFILE),
    )

    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 200, limits[1]))
    try:
        heard = [reader.read(track, int(track.id), int(track.id) + 0.05) for track in tracks]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    assert all(np.array_equal(pcm, NOISE[:1200]) for pcm in heard)


def test_damage_inside_an_audio_file_shifts_nothing_after_it(tmp_path):
    reader = AudioReader(write(tmp_path, [takes.TrackBlock(ANA, 0, NOISE)]))
    path = tmp_path / "audio/00000.flac"
    whole = path.read_bytes()
    path.write_bytes(whole[:30_000] + bytes(9000) + whole[39_000:])

    heard = reader.read(ANA, 0, 3)

    assert np.array_equal(heard[to_samples(1.2) :], NOISE[to_samples(1.2) :])
    assert reader.damaged
    assert all(0.1 < start_s < end_s < 1.2 for start_s, end_s in reader.damaged)


async def test_word_times_are_on_the_meeting_clock_in_every_file(tmp_path):
    async with serving(None) as server:
        folder = await recorded(server.url, tmp_path)
        await finish(server.url, folder)

    with MeetingFolder.open(folder) as meeting:
        final = meeting.read_final().redone
    saved = [line.utterance for line in load_minutes(folder).lines]
    for lines in (journal_of(folder).finals, final, saved):
        [words] = [line.words for line in lines if line.text == "hello there"]
        assert [word.text for word in words] == ["hello", "there"]
        assert [word.start_s for word in words] == pytest.approx([2.0, 2.24], abs=0.03)
