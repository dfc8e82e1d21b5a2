"""The page in real browsers, on an hour with eight people. The tests share one page."""

import os
import re
import struct

import pypdfium2
import pytest
import pytest_asyncio
from playwright.async_api import expect

from livekit_vibeasr import Gap
from livekit_vibeasr.core.transcript import EVERYONE
from livekit_vibeasr.notes.minutes import FailedPart, save_minutes
from livekit_vibeasr.notes.minutes.render import clock
from tests.support.browser import open_browser

from .firefox import print_in_firefox
from .hour import ROOM, hour, start_of
from .meeting import MARKUP, with_markup

pytestmark = pytest.mark.asyncio(loop_scope="module")
slow = pytest.mark.slow

AUDIO = "audio/mix #1.wav"
LAPTOP, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 700}
FRIDAY = "#decisions li:has-text('on Friday')"
expect.set_options(timeout=60_000)


def write_hour_of_audio(path):
    """A sparse file, which takes no time to write."""
    size = 8000 * 3600
    header = b"RIFF", size + 36, b"WAVEfmt ", 16, 1, 1, 8000, 8000, 1, 8, b"data", size
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(struct.pack("<4sI8sIHHIIHH4sI", *header))
    os.truncate(path, size + 44)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def minutes():
    return await hour(audio=AUDIO)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def watched_page():
    async with open_browser() as browser:
        page, troubles = await browser.new_page(), []
        own = "file:", "data:", "blob:"
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda e: "Content Security" in e.text and troubles.append(e.text))
        page.on("request", lambda e: e.url.startswith(own) or troubles.append(e.url))
        yield page, troubles


@pytest.fixture
def show(watched_page, minutes, tmp_path):
    """Opens minutes from disk, and fails on a script's error or any other request."""
    page, troubles = watched_page
    troubles.clear()

    async def show(shown=minutes, screen=LAPTOP, audio=AUDIO):
        save_minutes(shown, tmp_path)
        if audio:
            write_hour_of_audio(tmp_path / audio)
        await page.set_viewport_size(screen)
        await page.goto((tmp_path / "minutes.html").as_uri())
        return page

    yield show
    assert not troubles


async def until_audio(page, condition):
    while not await page.locator("audio").evaluate(f"audio => {condition}"):
        await page.wait_for_timeout(50)


async def seek(page, time_s):
    await until_audio(page, "audio.readyState")
    await page.locator("audio").evaluate(f"audio => {{ audio.currentTime = {time_s} }}")


async def follow_citation(page, note):
    await page.locator(f"{note} summary").first.click()
    await page.locator(f"{note} .citation").first.click()


def pages_of(pdf):
    """Each page's text, without spaces, since paper breaks lines where it likes."""
    return [squeezed(page.get_textpage().get_text_bounded()) for page in pypdfium2.PdfDocument(pdf)]


def squeezed(text):
    return re.sub(r"[^0-9A-Za-z]", "", text.replace("ﬁ", "fi").replace("ﬂ", "fl"))


def assert_prints_whole(pdf, minutes, folder):
    (folder / "printed.pdf").write_bytes(pdf)
    pages = pages_of(pdf)
    for line in minutes.lines:
        row = squeezed(f"{clock(line.start_s)}{line.speaker}{'typed' * line.typed}{line.text}")
        assert any(row in page for page in pages), f"line {line.number} is not whole on one page"
    assert len(pages) <= 25 and "ThelaunchisonFriday" in pages[0]


async def test_the_outcome_and_the_gaps_are_on_the_first_screen(show):
    page = await show()
    for place in ("#gaps", "#summary", "#decisions", "#action_items .group >> nth=0", "nav"):
        await expect(page.locator(place)).to_be_in_viewport(ratio=0.99)
    top = await page.locator("article").inner_text()
    assert len(top.partition("The price is €12")[0].split()) <= 120
    await expect(page.locator(".citation:visible")).to_have_count(0)

    await page.click("nav >> text=Topics")
    await expect(page.locator("#topics h2")).to_be_in_viewport()
    await page.click("#gaps a >> nth=0")
    await expect(page.locator("#gap-1")).to_be_in_viewport()
    await expect(page.locator("#line-400 + #gap-1")).to_contain_text("33:20–35:00, Everyone")


async def test_the_speaker_filter_works_with_a_search_of_lines_and_notes(show, minutes):
    page = await show()
    lines, notes = page.locator(".line:visible"), page.locator(".note:visible")

    await page.fill("#search", "Ana")  # Neither "Dana" nor "manager", but "analysis".
    num_found = sum("Ana " in line.text or "analysis" in line.text for line in minutes.lines)
    await expect(lines).to_have_count(num_found)
    await page.fill("#search", "jose")
    await expect(page.locator("mark:visible")).to_have_text(["José", "José"])
    await expect(notes).to_contain_text(["Write the migration guide"])
    for query, count in [("LOAD  test", 1), ("梅", 1), (".*(", 0), ("won’t", 1)]:
        await page.fill("#search", query)
        await expect(lines).to_have_count(count)

    await page.fill("#search", "")
    await page.select_option("#speaker", label="Ana")
    await expect(lines).to_have_count(sum(line.speaker == "Ana" for line in minutes.lines))
    await page.fill("#search", "friday")
    await expect(lines).to_contain_text(["we move the launch to Friday"])
    await expect(notes).to_contain_text(["moves to Friday", "is on Friday"])
    await expect(page.locator("#matches")).to_have_text("1 / 701")
    await expect(page.locator(".gap:visible")).to_have_count(2)


async def test_markup_in_names_and_speech_is_shown_as_text(show):
    page = await show(await with_markup(MARKUP))
    await page.fill("#search", "<img")
    for place in ("h1", "#gaps", ".lane .name", ".line .name", ".line p", ".note", ".history"):
        await expect(page.locator(place).first).to_contain_text(MARKUP)
    assert await page.title() == MARKUP
    assert await page.locator("img").count() == 0


@slow
async def test_the_notes_print_alone(show, tmp_path):
    page = await show()
    await page.evaluate("() => { window.print = () => {} }")
    await page.click("#print-notes")
    pages = pages_of(await page.pdf(path=tmp_path / "printed.pdf"))
    assert len(pages) <= 2 and "Readtheannouncement" in pages[0]
    assert "releasemanager" not in "".join(pages)
    await expect(page.locator("body")).not_to_have_class(re.compile("notes-only"))


@slow
async def test_chromium_prints_everything_even_after_a_search(show, minutes, tmp_path):
    page = await show()
    await page.fill("#search", "pilot")
    await page.select_option("#speaker", label="Ben")
    assert_prints_whole(await page.pdf(), minutes, tmp_path)


@slow
async def test_firefox_prints_every_line_whole(minutes, tmp_path):
    save_minutes(minutes, tmp_path)
    pdf = await print_in_firefox((tmp_path / "minutes.html").as_uri(), tmp_path / "profile")
    assert_prints_whole(pdf, minutes, tmp_path)


@slow
@pytest.mark.parametrize("screen", [LAPTOP, PHONE], ids=["laptop", "phone"])
async def test_long_names_are_whole_and_nothing_is_wider_than_the_screen(show, minutes, screen):
    page = await show(minutes.model_copy(update={"title": "y" * 200}), screen)
    cut = """names => names.filter((name) => {
        const range = new Range(); range.selectNodeContents(name);
        const [text, box] = [range, name.parentElement].map((e) => e.getBoundingClientRect());
        return text.right > box.right + 1 || text.bottom > box.bottom + 1;
    }).length"""
    await expect(page.locator(".lane .name", has_text=ROOM)).to_have_count(2)
    assert await page.locator(".name", has_text=ROOM).evaluate_all(cut) == 0
    assert await page.evaluate("document.documentElement.scrollWidth") <= screen["width"]


@slow
async def test_a_citation_unfolds_jumps_to_its_line_and_plays_just_that(show):
    page = await show()
    await page.fill("#search", "is on")

    await follow_citation(page, FRIDAY)

    await expect(page.locator("#line-684.cited")).to_be_in_viewport()
    await expect(page.locator(FRIDAY)).to_be_in_viewport()
    await until_audio(page, "audio.paused && audio.played.length")
    played = await page.locator("audio").evaluate("a => [a.played.start(0), a.currentTime]")
    assert played[0] == pytest.approx(start_of(684) - 0.2, abs=0.1)
    assert start_of(684) + 4 < played[1] < start_of(690)


@slow
async def test_on_a_phone_back_returns_to_the_note(show):
    page = await show(screen=PHONE)
    await follow_citation(page, FRIDAY)
    await expect(page.locator("#line-684")).to_be_in_viewport()

    await page.go_back()

    await until_audio(page, "audio.paused && audio.played.length")
    await expect(page.locator(FRIDAY)).to_be_in_viewport()


@slow
@pytest.mark.parametrize("screen", [LAPTOP, PHONE], ids=["laptop", "phone"])
async def test_the_transcript_follows_the_audio_until_the_reader_scrolls_away(show, screen):
    page = await show(screen=screen)
    await seek(page, start_of(300) + 1)
    await expect(page.locator("#line-300.playing")).to_be_in_viewport()
    await expect(page.locator("#line-312")).not_to_be_in_viewport()

    await page.locator("audio").evaluate("audio => { audio.playbackRate = 16; audio.play() }")
    await until_audio(page, f"audio.currentTime > {start_of(314)} && !audio.pause()")
    now_s = await page.locator("audio").evaluate("audio => audio.currentTime")
    await expect(page.locator(f"#line-{int(now_s // 5) + 1}")).to_be_in_viewport()

    await page.locator("audio").evaluate("audio => audio.play()")
    await page.locator("#line-20").scroll_into_view_if_needed()
    await until_audio(page, f"audio.currentTime > {now_s + 30}")
    await expect(page.locator("#line-20")).to_be_in_viewport()


@slow
async def test_the_keyboard_reaches_the_player_first_and_drives_the_page(show):
    page = await show()
    await until_audio(page, "audio.readyState")
    await page.keyboard.press("Space")
    await until_audio(page, "!audio.paused")
    await page.keyboard.press("Space")
    await page.keyboard.press("ArrowRight")
    await until_audio(page, "audio.paused && audio.currentTime >= 5")
    await page.keyboard.press("Tab")
    await expect(page.locator("audio")).to_be_focused()
    assert await page.locator("#lines a:not([tabindex='-1'])").count() == 0

    await page.focus("#lines")
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp", "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator("#line-3.cited")).to_be_visible()
    await until_audio(page, "!audio.paused && audio.currentTime >= 9.8")
    await page.keyboard.type("/weekend rota")
    await expect(page.locator(".line:visible")).to_have_count(1)


@slow
async def test_the_timeline_plays_a_speakers_nearest_line(show):
    page = await show()
    await page.click(".lane:has-text('李梅') svg")
    await expect(page.locator(".cited.playing")).to_contain_text("李梅")
    await expect(page.locator(".cited")).to_be_in_viewport()


@slow
async def test_a_forwarded_page_plays_the_recording_beside_it(show):
    page = await show(audio="mix #1.wav")
    await until_audio(page, "audio.duration === 3600")
    await expect(page.locator("#trouble")).to_be_hidden()
    await expect(page.locator("footer")).to_contain_text("To forward this page with its sound")


@slow
async def test_a_missing_recording_is_named_and_can_be_chosen(show, tmp_path):
    page = await show(audio="elsewhere.wav")
    await expect(page.locator("#trouble")).to_contain_text("damaged. Save mix #1.wav beside")
    await follow_citation(page, FRIDAY)
    await expect(page.locator("#line-684.cited")).to_be_in_viewport()

    await page.set_input_files("#trouble input", tmp_path / "elsewhere.wav")
    await until_audio(page, "audio.duration === 3600 && !audio.hidden")


@slow
async def test_a_device_without_sound_is_named_as_the_cause(minutes, tmp_path):
    save_minutes(minutes, tmp_path)
    write_hour_of_audio(tmp_path / AUDIO)
    async with open_browser("--fail-audio-stream-creation") as browser:
        page = await browser.new_page()
        await page.goto((tmp_path / "minutes.html").as_uri())
        await page.click("#line-2 .time")
        await expect(page.locator("#trouble")).to_contain_text("no sound output")


@slow
async def test_failures_are_told_in_a_readers_words_above_the_outcome(show):
    reasons = ["the offline pass is unfinished", "the model failed (RuntimeError)"] * 20
    gaps = [Gap(EVERYONE, 60 * n, 61 * n + 1, "", why) for n, why in enumerate(reasons)]
    failed = await hour(status="failed", failure="the offline pass raised RuntimeError", gaps=gaps)
    part = FailedPart(first_line=1, last_line=3, reason="the request to the LLM failed (KeyError)")
    page = await show(failed.model_copy(update={"failed_parts": (part,)}))

    assert not re.search("offline pass|Error", await page.locator("main").text_content())
    await expect(page.locator(".notices")).to_contain_text("may have more mistakes")
    await expect(page.locator(".notices")).to_contain_text("no notes from 0:00 to 0:14")
    await expect(page.locator("#gaps a:visible")).to_have_count(3)
    await expect(page.locator(".gap")).to_have_count(40)
    await expect(page.locator("#decisions li").first).to_be_in_viewport()


@slow
async def test_headings_are_in_the_minutes_language(show):
    page = await show(await hour(language="Japanese"))
    await expect(page.locator("html[lang=ja] #decisions h2")).to_have_text("決定事項")
    await expect(page.locator("#action_items h3").last).to_have_text("全員")
