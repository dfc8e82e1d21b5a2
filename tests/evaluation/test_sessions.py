import json

import pytest

from livekit_vibeasr.evaluation.reference import read_keyterms
from livekit_vibeasr.evaluation.sessions import Layout, find_sessions
from tests.support.files import write_audio
from tests.support.tones import silence

from ..support.records import said

STM = "call 1 ana 0.5 1.0 grüß dich\ncall 1 ben 1.2 1.8 hello\n"
LINES = [said("track_1", "grüß dich", 0.5, 1.0), said("track_2", "hello", 1.2, 1.8)]
TRACKS = ("call.ana.wav", "call.ben.wav")


def seglst(number=float, **changes):
    rows = [
        {"session_id": "call", "speaker": who, "start_time": number(line.start_s)}
        | {"end_time": number(line.end_s), "words": line.text}
        for who, line in zip(("ana", "ben"), LINES, strict=True)
    ]
    return json.dumps([rows[0], rows[1] | changes], ensure_ascii=False, indent=1)


@pytest.fixture
def find(tmp_path):
    def find(name, content, audio=TRACKS, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        for file in audio:
            write_audio(tmp_path / "new.wav", silence(2)).rename(tmp_path / file)
        return find_sessions(tmp_path, **options)

    return find


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("reference.json", seglst()),
        ("Reference.JSON", seglst().encode("utf-8-sig")),
        ("call.seglst.json", seglst().replace("\n", "\r\n").encode("utf-16")),
        ("reference.json", seglst(str).replace('"words"', '"Words"')),
        ("reference.json", seglst(session_id=" CALL", speaker="Ben", language=None, role=1)),
        ("call.stm", STM),
        ("ALL.STM", f";; a comment\n\n{STM}  \n# another\n".replace("\n", "\r\n").encode("utf-16")),
        ("call.stm", STM.replace(" ana ", "\tANA\t").encode("utf-8-sig")),
        ("call.stm", STM + "call 1 inter_segment_gap 1.8 2.0\n"),
    ],
    ids=range(9),
)
def test_references_as_people_save_them(find, name, content):
    (session,) = find(name, content, ["Call.Ana.WAV", "call.ben.wav", "._call.wav"])

    assert session.reference == LINES
    assert [path.name for path in session.files.values()] == ["Call.Ana.WAV", "call.ben.wav"]
    assert (session.layout, session.is_timed, session.languages) == (Layout.TRACKS, True, ())


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("call.stm", STM.encode("cp1252"), "save it as UTF-8"),
        ("call.stm", STM.replace("1.2", "1,2"), "line 2: start_time is '1,2'"),
        ("call.stm", "\ncall 1 ana 0.5\n", "line 2: it has no end_time"),
        ("call.stm", STM.replace("hello", "IGNORE_TIME_SEGMENT_IN_SCORING"), "left unscored"),
        ("call.stm", ";; nothing\n", "has no segments"),
        ("reference.json", seglst(end_time=1), "segment 2: it ends before it starts"),
        ("reference.json", seglst(end_time="nan"), "segment 2: end_time is 'nan'"),
        ("reference.json", seglst(end_time=1800), "give times in seconds"),
        ("reference.json", seglst()[:-1], "not JSON"),
        ("reference.json", '{"segments": []}', "not SegLST"),
        ("notes.txt", STM, "has no reference.json"),
    ],
    ids=range(11),
)
def test_a_faulty_reference_names_its_fault(find, name, content, cause):
    with pytest.raises(ValueError, match=cause):
        find(name, content)


@pytest.mark.parametrize(
    ("audio", "cause"),
    [
        (["call.ana.wav", "x.wav"], "no audio for call.ben, and no reference for x.wav:"),
        ([], "no audio for call:"),
        (["call.wav", "call.ana.wav"], "keep the mix or the tracks"),
        (["call.wav", "call.flac"], "have one name"),
    ],
)
def test_audio_and_references_must_pair_up(find, audio, cause):
    with pytest.raises(ValueError, match=cause):
        find("call.stm", STM, audio)


def test_a_session_is_not_counted_twice(find):
    find("call.stm", STM)
    with pytest.raises(ValueError, match="both have call"):
        find("reference.json", seglst())


def test_unreadable_audio_is_found_beforehand(find, tmp_path):
    (tmp_path / "call.wav").write_text("not sound")
    with pytest.raises(ValueError, match=r"call\.wav is not audio"):
        find("call.stm", STM, [])


def test_one_file_is_shared_only_by_several_speakers(find):
    shared, single = find("a.stm", STM + "read.1 1 ana 0 2 hello", ["call.wav", "read.1.wav"])

    assert (shared.layout, shared.is_timed) == (Layout.SHARED, True)
    assert (single.layout, single.is_timed) == (Layout.SINGLE, False)


@pytest.mark.parametrize(
    ("default", "expected"), [(None, ("de", "en")), ("DE", ("de",)), ("fr", ("de", "fr"))]
)
def test_a_segments_language_comes_before_the_default(find, default, expected):
    (session,) = find("reference.json", seglst(language="de-AT"), language=default)

    assert session.languages == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_keyterm_files_as_people_save_them(tmp_path, encoding):
    file = tmp_path / "terms.txt"
    file.write_bytes("Zoë Adams \r\n\r\n # products\r\nC#, LiveKit,\r\n".encode(encoding))

    assert read_keyterms(file) == ["Zoë Adams", "C#", "LiveKit"]
