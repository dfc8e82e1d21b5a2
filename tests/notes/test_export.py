"""`vibeasr export`: a page that is one file."""

import base64
import re
import shutil

import pytest

from livekit_vibeasr import export_page
from livekit_vibeasr.notes.minutes import load_minutes, save_minutes
from livekit_vibeasr.notes.store.folder import MeetingFolder
from tests.notes.minutes.meeting import minutes_of
from tests.notes.support import finish, recorded
from tests.support.browser import open_browser


@pytest.fixture
async def folder(server, tmp_path):
    await finish(server.url, folder := await recorded(server.url, tmp_path / "meetings"))
    return folder


async def test_the_page_holds_the_mix_even_while_the_meeting_is_in_use(folder, tmp_path, command):
    with MeetingFolder.open(folder):
        outcome = await command("export", folder, file := tmp_path / "Stand-up.html")

    [sound] = re.findall(r'type="audio/mpeg">(.*?)</script>', file.read_text())
    assert (outcome.status, outcome.out) == (0, f"{file}\n")
    assert base64.b64decode(sound) == (folder / "audio/mix.mp3").read_bytes()
    assert "To forward this page" not in file.read_text()
    assert not file.stat().st_mode & 0o077


def test_without_audio_the_page_has_no_player_and_says_so(tmp_path, caplog):
    save_minutes(minutes_of(audio="audio/mix.mp3"), tmp_path / "meeting")

    export_page(tmp_path / "meeting", file := tmp_path / "page.html")

    assert "launch date" in file.read_text() and "<audio" not in file.read_text()
    assert "has no audio" in caplog.text


@pytest.mark.parametrize(
    ("meeting", "file", "complaint"),
    [
        ("meeting", "meeting/minutes.html", "inside the meeting's folder"),
        ("meeting", "notes.txt", "ends in .html"),
        ("meeting", "nowhere/page.html", "a folder that exists"),
        ("erasing", "page.html", "being erased"),
        ("other", "page.html", "has no minutes"),
    ],
)
async def test_a_wrong_export_writes_nothing(tmp_path, command, meeting, file, complaint):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*.*")}

    save_minutes(minutes_of(audio="audio/mix.mp3"), tmp_path / "meeting")
    (shutil.copytree(tmp_path / "meeting", tmp_path / "erasing") / "forgetting.json").touch()
    before = contents()

    outcome = await command("export", tmp_path / meeting, tmp_path / file)

    assert (outcome.status, complaint in outcome.err, contents()) == (1, True, before)


@pytest.mark.slow
async def test_an_hour_plays_in_a_browser_with_no_other_file(folder, tmp_path):
    minutes, mix = load_minutes(folder), folder / "audio/mix.mp3"
    mix.write_bytes(mix.read_bytes() * round(3600 / minutes.duration_s))
    export_page(folder, file := tmp_path / "page.html")
    shutil.rmtree(folder)

    async with open_browser() as browser:
        page, errors = await browser.new_page(), []
        page.on("pageerror", errors.append)
        await page.goto(file.as_uri(), timeout=120_000)
        audio = page.locator("audio")

        async def until_audio(condition):
            while not await audio.evaluate(f"audio => {condition}"):
                await page.wait_for_timeout(50)

        await page.click("#line-3 .time")
        await until_audio(f"audio.currentTime > {minutes.lines[2].start_s}")
        start_s = await audio.evaluate("audio => audio.played.start(0)")
        await audio.evaluate("audio => { audio.currentTime = 3500 }")
        await until_audio("audio.currentTime > 3500.5")

    assert (start_s, errors) == (pytest.approx(minutes.lines[2].start_s - 0.2, abs=0.1), [])
