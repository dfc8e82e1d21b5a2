"""Someone at the captions page, in Chromium."""

import re
import shutil
import wave

import pytest
from playwright.async_api import expect

from examples.captions.serve import CLIENT
from livekit_vibeasr.core.audio import SAMPLE_RATE
from tests.support.browser import open_browser

NAME = "Ana <b>李</b>"
PATIENCE_MS = 120_000
DESKTOP = {"width": 1100, "height": 640}
PHONE, PHONE_ROTATED = {"width": 390, "height": 740}, {"width": 740, "height": 340}

_WATCH_MEDIA = """
window.peers = [];
window.RTCPeerConnection = class extends RTCPeerConnection {
  constructor(...options) { super(...options); peers.push(this); }
};
window.microphones = [];
const getUserMedia = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
navigator.mediaDevices.getUserMedia = async (wanted) => {
  const stream = await getUserMedia(wanted);
  microphones.push(...stream.getTracks());
  return stream;
};
"""

# One group, so that two tests never run npm in the same folder at once.
needs_page = [
    pytest.mark.xdist_group("captions"),
    pytest.mark.timeout(600),
    pytest.mark.skipif(
        not (CLIENT.exists() or shutil.which("npm")),
        reason="npm is not on PATH, to fetch livekit-client",
    ),
]


def browser_saying(pcm, folder):
    """Chromium repeats the audio, as its microphone, for as long as a page listens."""
    path = folder / "microphone.wav"
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())
    return open_browser(
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={path}",
        "--deny-permission-prompts",
    )


async def read_link(printed):
    return re.search(r"Open (http://127\S+)", await printed("Open http://127.0.0.1:"))[1]


async def join(browser, link, *, microphone=True, viewport=DESKTOP):
    permissions = ["microphone"] if microphone else []
    context = await browser.new_context(viewport=viewport, permissions=permissions)
    page = await context.new_page()
    page.set_default_timeout(PATIENCE_MS)
    await page.add_init_script(_WATCH_MEDIA)
    await page.goto(link)
    await page.fill("#name", NAME)
    await page.click("#join button")
    return page


async def shows(page, selector, text):
    await expect(page.locator(selector)).to_contain_text(text, timeout=PATIENCE_MS)


async def gets_a_new_caption(page):
    """Wait until the page reports no problem, and then shows one more final."""
    await shows(page, "#status", f": {NAME}")
    await page.wait_for_selector("#problem", state="hidden")
    finals = page.locator(".final:visible")
    await finals.nth(await finals.count()).wait_for()


async def microphone_is(page, on):
    live = "microphones.some((track) => track.readyState === 'live' && track.enabled)"
    await page.wait_for_function(f"{live} === {str(on).lower()}")
