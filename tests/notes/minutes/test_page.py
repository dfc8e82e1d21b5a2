import wave

import pytest
import pytest_asyncio
from playwright.async_api import expect

from livekit_vibeasr.notes.minutes import save_minutes, summarize
from tests.support.browser import open_browser

from .meeting import ANA, MARKUP, Replier, entry, minutes_of, with_markup

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]

AUDIO = "mix #1.wav"
expect.set_options(timeout=30_000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with open_browser() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def show(browser, tmp_path):
    """Opens minutes from disk, and fails on a script's error or any other request."""
    page = await browser.new_page()
    troubles = []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda said: "Content Security" in said.text and troubles.append(said.text))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or troubles.append(r.url))
    with wave.open(str(tmp_path / AUDIO), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(2 * 8000 * 35))

    async def show(minutes):
        save_minutes(minutes, tmp_path)
        await page.goto((tmp_path / "minutes.html").as_uri())
        return page

    yield show
    await page.close()
    assert not troubles


async def until_audio(page, condition):
    await expect(page.locator("audio")).to_be_attached()
    while not await page.locator("audio").evaluate(f"audio => {condition}"):
        await page.wait_for_timeout(50)


async def test_a_citation_jumps_to_its_line_and_plays_just_that(show):
    reply = {"decisions": [entry("Friday", [3], "move the launch")]}
    page = await show(await summarize(minutes_of(audio=AUDIO), Replier(reply)))
    await page.fill("#search", "Thursday")

    await page.click(".citation")

    await expect(page.locator("#line-3.cited")).to_be_in_viewport()
    await until_audio(page, "audio.paused && audio.played.length")
    played = await page.locator("audio").evaluate("a => [a.played.start(0), a.currentTime]")
    assert played[0] == pytest.approx(9.8, abs=0.1) and 14 < played[1] < 34


async def test_the_timeline_plays_a_speakers_nearest_line(show):
    page = await show(minutes_of(audio=AUDIO))
    edges = "lanes => lanes.map(lane => `${lane.getBoundingClientRect().x} ${lane.clientWidth}`)"
    assert len(set(await page.locator(".lane svg").evaluate_all(edges))) == 1
    await page.click("[data-person='李梅']")
    await expect(page.locator("#line-6.cited.playing")).to_be_in_viewport()


async def test_search_finds_words_names_and_chinese(show):
    page = await show(minutes_of())
    for query, found in [("LOAD test", 2), ("李梅", 1), ("迁移", 1), (".*(", 0), ("can’t", 1)]:
        await page.fill("#search", query)
        await expect(page.locator(".line:visible")).to_have_count(found)
    await expect(page.locator("mark")).to_have_text("can't")
    await page.fill("#search", "")
    await expect(page.locator(".line:visible")).to_have_count(7)


async def test_markup_in_names_and_speech_is_shown_as_text(show):
    page = await show(await with_markup(MARKUP))
    await page.fill("#search", "<img")
    await page.click(".citation")
    for place in ("h1", ".notices", ".lane .name", ".line .name", ".line p", ".item", "q"):
        await expect(page.locator(place)).to_contain_text(MARKUP)
    assert await page.title() == MARKUP
    assert await page.locator("img").count() == 0


async def test_the_page_works_once_the_audio_is_deleted(show):
    page = await show(minutes_of(audio="gone.ogg"))
    await expect(page.locator("#player")).to_contain_text("not in this page's folder")
    await page.locator(".citation").first.click()
    await expect(page.locator("#line-3.cited")).to_be_in_viewport()


@pytest.mark.parametrize("width", [360, 1280])
async def test_three_hours_fit_the_screen_and_the_last_line_can_be_reached(show, width):
    talk = [*[(ANA, "x" * 80)] * 2159, (ANA, "We agreed to stop here.")]
    page = await show(minutes_of(talk, title="y" * 200))
    await page.set_viewport_size({"width": width, "height": 700})
    await page.click(".citation")
    await expect(page.locator("#line-2160")).to_be_in_viewport()
    assert await page.evaluate("document.documentElement.scrollWidth") <= width
