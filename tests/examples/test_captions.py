import asyncio
import contextlib
import re
import shutil
import sys
import wave

import pytest
from aiohttp.test_utils import TestClient, TestServer
from livekit import api
from playwright.async_api import expect

from examples.captions import serve as captions
from livekit_vibeasr import Speaker, Utterance
from livekit_vibeasr.room.captions import publish_captions
from livekit_vibeasr.room.subscription import Subscription
from tests.support.browser import open_browser
from tests.support.livekit_server import LiveKitServer
from tests.support.programs import python
from tests.support.rooms import ServerStage
from tests.support.serving import serve

NAME = "Ana <b>李</b>"
PATIENCE_MS = 120_000
MICROPHONE = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
WATCH_PEERS = """
window.peers = [];
window.RTCPeerConnection = class extends RTCPeerConnection {
  constructor(...options) { super(...options); peers.push(this); }
};
"""


@pytest.fixture
async def client(monkeypatch):
    for name, value in LiveKitServer("ws://127.0.0.1:1").environment.items():
        monkeypatch.setenv(name, value)
    async with TestClient(TestServer(captions.make_app("standup", "s3cret"))) as client:
        yield client


async def test_a_token_admits_one_named_guest_to_one_room_and_calls_the_transcriber(client):
    response = await client.post("/token", data=NAME, headers={"Authorization": "Bearer s3cret"})
    claims = api.TokenVerifier().verify((await response.json())["token"])
    assert (claims.name, claims.video.room) == (NAME, "standup")
    assert not claims.video.room_admin
    assert [each.agent_name for each in claims.room_config.agents] == ["transcriber"]


@pytest.mark.parametrize("given", ["", "Bearer ", "Bearer guess", "Bearer é"])
async def test_no_token_is_given_without_the_links_secret(client, given):
    response = await client.post("/token", data="Ana", headers={"Authorization": given})
    assert response.status == 403


async def test_nothing_served_holds_the_secret_or_is_open_to_other_pages(client):
    for path in ("/", "/captions.js"):
        response = await client.get(path)
        assert response.ok and "s3cret" not in await response.text()
    assert (await client.get("/serve.py")).status == 404
    assert "Access-Control-Allow-Origin" not in (await client.options("/token")).headers


@pytest.mark.parametrize("name", [" ", "x" * 81])
async def test_a_bad_name_is_refused(client, name):
    response = await client.post("/token", data=name, headers={"Authorization": "Bearer s3cret"})
    assert (response.status, await response.text()) == (400, "Give a name of 1 to 80 characters.")


def test_missing_settings_are_named(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["serve.py"])
    with pytest.raises(SystemExit, match="Set LIVEKIT_URL, LIVEKIT_API_KEY"):
        captions.main()


@pytest.fixture
async def link(livekit_server, tmp_path):
    """The link that the real command prints, for a room named like the test's folder."""
    if not (captions.CLIENT.exists() or shutil.which("npm")):
        pytest.skip("npm is not on PATH, to fetch livekit-client")
    command = ["examples/captions/serve.py", "--room", tmp_path.name]
    async with python(tmp_path / "serve.log", livekit_server.environment, *command) as printed:
        yield (await printed("Open http://127.0.0.1:")).split()[-1]


async def join(browser, link):
    page = await browser.new_page(viewport={"width": 900, "height": 480})
    page.set_default_timeout(PATIENCE_MS)
    await page.add_init_script(WATCH_PEERS)
    await page.goto(link)
    await page.fill("#name", NAME)
    await page.click("#join button")
    return page


async def finals(page):
    return re.findall(r"\w+", " ".join(await page.locator(".final span").all_inner_texts()).lower())


@pytest.mark.slow
async def test_revisions_replace_and_an_empty_one_withdraws(livekit_server, link, tmp_path):
    stage = ServerStage(livekit_server)
    stage.name = tmp_path.name
    async with contextlib.aclosing(stage), open_browser(*MICROPHONE) as browser:
        stranger = await join(browser, link.partition("#")[0])
        await expect(stranger.locator("#status")).to_contain_text("whole link", timeout=PATIENCE_MS)

        page = await join(browser, link)
        await page.wait_for_selector("#leave")
        await stage.connect()
        await stage.join("ben", "Ben", source=None)
        await page.wait_for_selector("#status:has-text('Ben')")

        async def caption(key, text, kind, expected):
            revisions = Subscription()
            revisions.put(Utterance(key, Speaker("ben", "Ben"), text, 0, 1, kind, track_id="TR_a"))
            revisions.close()
            await publish_captions(stage.room, revisions)
            shown = page.locator("#captions p:visible span")
            await expect(shown).to_have_text(expected, timeout=PATIENCE_MS)

        await caption("a", "We ship", "interim", ["We ship"])
        await caption("b", "Uh", "interim", ["We ship", "Uh"])
        await caption("a", "We ship <i>today</i>.", "final", ["We ship <i>today</i>.", "Uh"])
        await caption("b", "", "interim", ["We ship <i>today</i>."])
        await expect(page.locator(".final:visible b")).to_have_text("Ben")
        await page.click("#leave")
        await page.wait_for_selector("#status:has-text('You have left')")


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_a_browser_sees_its_own_words_under_its_name(livekit_server, link, golden, tmp_path):
    from tests.support.parakeet import parakeet

    # Chromium loops the file, so its words are heard whenever the worker arrives.
    speech = tmp_path / "microphone.wav"
    with wave.open(str(golden / "clips/meeting.wav")) as clip, wave.open(str(speech), "wb") as file:
        file.setparams(clip.getparams())
        file.writeframes(clip.readframes(clip.getnframes()) + bytes(4 * clip.getframerate()))
    worker = ["-m", "livekit.agents", "start", "--dev", "examples/room_transcriber.py"]
    async with (
        open_browser(*MICROPHONE, f"--use-file-for-fake-audio-capture={speech}") as browser,
        serve(await asyncio.to_thread(parakeet)) as server,
        python(
            tmp_path / "worker.log",
            livekit_server.environment | {"VIBEASR_URL": server.url},
            *worker,
        ) as printed,
    ):
        await printed("registered worker")
        page = await join(browser, link)

        said = {"morning", "release", "plan", "passed", "night", "thursday", "support", "team"}
        async with asyncio.timeout(PATIENCE_MS / 1000):
            while len(said & set(await finals(page))) < 6:
                await asyncio.sleep(0.5)
        assert set(await page.locator("#captions p:visible b").all_text_contents()) == {NAME}
        await page.screenshot(path=tmp_path / "captions.png")

        await printed(f"{NAME!r}: ")
        servers = await page.evaluate("peers.map(peer => peer.getConfiguration().iceServers)")
        assert servers and not any(servers)
