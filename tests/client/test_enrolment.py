import os
import stat

import pytest

from livekit_vibeasr.client.enrolment import forget_voice, is_enrolled, load_voices, save_voice
from livekit_vibeasr.core.voices import Voiceprint


def person(name, embedding=(0.6, 0.8)):
    return Voiceprint(name, "test", embedding, 5.0)


def test_saved_voices_load_in_order_of_name(tmp_path):
    people = [person("Ana"), person("Ben", (1.0, 0.0)), person("李雷")]
    for each in reversed(people):
        save_voice(tmp_path, each)

    assert load_voices(str(tmp_path)) == tuple(people)


def test_only_the_owner_can_read_a_voice(tmp_path):
    folder = tmp_path / "new" / "voices"

    save_voice(folder, person("Ana"))

    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [
        0o700,
        0o600,
    ]


@pytest.mark.parametrize("name", ["../../escape", "/etc/name", "..", "a\\b:c", "CON", "é" * 100])
def test_no_name_steers_the_path(tmp_path, name):
    folder = tmp_path / "a" / "b"

    save_voice(folder, person(name))

    assert [path.parent for path in tmp_path.rglob("*") if path.is_file()] == [folder]
    assert load_voices(folder)[0].name == name


@pytest.mark.parametrize("name", ["", "  ", "two\nlines", "\x1b[2J", "x" * 101])
def test_a_name_is_one_short_line(name):
    with pytest.raises(ValueError, match="one line"):
        person(name)


def test_case_spacing_and_accent_encoding_make_no_second_person(tmp_path):
    save_voice(tmp_path, person("Zo\u00eb Li"))
    save_voice(tmp_path, newer := person("zoe\u0308  li", (1.0, 0.0)))

    assert load_voices(tmp_path) == (newer,)


def test_a_failed_write_keeps_the_old_voice_and_leaves_no_draft(tmp_path, monkeypatch):
    save_voice(tmp_path, person("Ana"))

    def fail(descriptor):
        raise OSError("disk full")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        save_voice(tmp_path, person("Ana", (1.0, 0.0)))

    assert load_voices(tmp_path) == (person("Ana"),)
    assert len(list(tmp_path.iterdir())) == 1


def test_forgetting_removes_one_voice(tmp_path):
    for name in ("Ana", "Ben"):
        save_voice(tmp_path, person(name))

    forget_voice(tmp_path, "ana")

    assert load_voices(tmp_path) == (person("Ben"),)
    assert not is_enrolled(tmp_path, "Ana")
    with pytest.raises(ValueError, match="no voice called 'Ana'"):
        forget_voice(tmp_path, "Ana")


def test_a_renamed_or_copied_file_is_forgotten_too(tmp_path):
    save_voice(tmp_path, person("Ana"))
    (path,) = tmp_path.iterdir()
    (tmp_path / "ana.voice.json").write_bytes(path.read_bytes())

    forget_voice(tmp_path, "Ana")

    assert list(tmp_path.iterdir()) == []


def test_a_missing_folder_is_an_error_and_is_not_created(tmp_path):
    with pytest.raises(ValueError, match="vibeasr voices add"):
        load_voices(tmp_path / "absent")
    assert list(tmp_path.iterdir()) == []


def test_other_files_are_ignored(tmp_path):
    for name in ("notes.json", ".DS_Store", "._a.voice.json"):
        (tmp_path / name).write_bytes(b"\0")

    assert load_voices(tmp_path) == ()


@pytest.mark.parametrize(
    "text", ["", "[]", '{"name": "A", "encoder": "e", "embedding": [0, 0], "duration_s": 5}']
)
def test_a_damaged_voice_is_named(tmp_path, text):
    (tmp_path / "a.voice.json").write_text(text)

    with pytest.raises(ValueError, match=r"a\.voice\.json is not a voiceprint"):
        load_voices(tmp_path)
