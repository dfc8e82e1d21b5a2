"""The captions page says what is wrong and recovers, with each program started by hand."""

import asyncio
import contextlib

import numpy as np
import pytest
from livekit import api
from playwright.async_api import expect

from livekit_vibeasr import Speaker, Utterance
from livekit_vibeasr.media import read_audio
from livekit_vibeasr.room.captions import publish_captions
from livekit_vibeasr.room.subscription import Subscription
from livekit_vibeasr.server.loading import answering_probes
from tests.examples.visitor import (
    NAME,
    PATIENCE_MS,
    PHONE,
    PHONE_ROTATED,
    browser_saying,
    gets_a_new_caption,
    join,
    microphone_is,
    needs_page,
    read_link,
    shows,
)
from tests.support.livekit_server import LiveKitServer, run_livekit_server
from tests.support.programs import python
from tests.support.rooms import ServerStage
from tests.support.serving import free_port, serve, until
from tests.support.tones import ToneEngine, silence

pytestmark = needs_page

WORKER = ["-m", "livekit.agents", "start", "--dev", "examples/room_transcriber.py"]
AT_END = """() => {
  const box = document.getElementById("captions");
  return box.scrollTop > 0 && box.scrollHeight - box.scrollTop - box.clientHeight < 2;
}"""
TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


@pytest.fixture
async def browser(golden, tmp_path):
    """The tone engine writes nonsense for this speech, which serves to show that it is heard."""
    speech = np.concatenate(list(read_audio(golden / "clips/meeting.wav")))[:96_000]
    async with browser_saying(np.concatenate([speech, silence(1.5)]), tmp_path) as browser:
        yield browser


@contextlib.asynccontextmanager
async def page_server(environment, folder, room="standup"):
    command = ["examples/captions/serve.py", "--room", room]
    async with python(folder / "serve.log", environment, *command) as printed:
        yield await read_link(printed)


@pytest.fixture
async def stage(livekit_server):
    async with contextlib.aclosing(ServerStage(livekit_server)) as stage:
        yield stage


@pytest.fixture
async def link(stage, tmp_path):
    async with page_server(stage.server.environment, tmp_path, stage.name) as link:
        yield link


async def join_with_agent(browser, link, stage, **options):
    """Return the page, and the visitor as the stage's agent knows them."""
    await stage.connect()
    known = set(stage.room.remote_participants)
    page = await join(browser, link, **options)
    await shows(page, "#status", NAME)
    (identity,) = await until(lambda: set(stage.room.remote_participants) - known, 120)
    return page, stage.room.remote_participants[identity]


async def caption(stage, key, text, kind="final", identity="ben", name="Ben"):
    revisions = Subscription()
    revisions.put(Utterance(key, Speaker(identity, name), text, 0, 1, kind, track_id="TR_a"))
    revisions.close()
    await publish_captions(stage.room, revisions)


async def reads(page, texts, selector="#captions p:visible span"):
    await expect(page.locator(selector)).to_have_text(texts, timeout=PATIENCE_MS)


async def test_revisions_replace_and_an_empty_one_withdraws(browser, link, stage):
    page, _ = await join_with_agent(browser, link, stage)
    await caption(stage, "a", "We ship", "interim")
    await caption(stage, "b", "Uh", "interim")
    await reads(page, ["We ship", "Uh"])
    await caption(stage, "a", "We ship <i>today</i>.")
    await caption(stage, "b", "", "interim")
    await reads(page, ["We ship <i>today</i>."])


@pytest.mark.slow
async def test_words_of_someone_who_left_before_the_page_joined_have_their_name(
    browser, link, stage
):
    page, _ = await join_with_agent(browser, link, stage)
    await caption(stage, "a", "Goodbye.", identity="guest-f6e0645a", name="Eve")
    await reads(page, ["Eve"], ".final b")


@pytest.mark.slow
async def test_without_a_microphone_one_reads_and_speaks_once_it_is_allowed(
    browser, link, stage, tmp_path
):
    page, ana = await join_with_agent(browser, link, stage, microphone=False, viewport=PHONE)
    await shows(page, "#problem", "The microphone is blocked. To speak, allow it")
    await caption(stage, "a", "Good morning.")
    await reads(page, ["Good morning."])
    await page.screenshot(path=tmp_path / "phone.png")

    await page.context.grant_permissions(["microphone"])
    await until(lambda: ana.track_publications, 120)
    await expect(page.locator("#problem")).not_to_contain_text("microphone", timeout=PATIENCE_MS)


@pytest.mark.slow
async def test_clicking_leave_twice_leaves(browser, link, stage):
    page, _ = await join_with_agent(browser, link, stage)
    await microphone_is(page, on=True)
    await page.click("#mute")
    await microphone_is(page, on=False)
    button = await page.locator("#leave").bounding_box()
    middle = button["x"] + button["width"] / 2, button["y"] + button["height"] / 2
    await page.mouse.click(*middle)
    await shows(page, "#status", "You have left")
    await page.mouse.click(*middle)
    assert await page.inner_text("#status") == "You have left the room."
    await until(lambda: not stage.room.remote_participants, 120)
    await microphone_is(page, on=False)


@pytest.mark.slow
async def test_leaving_mid_sentence_finishes_every_line(browser, link, stage):
    page, ana = await join_with_agent(browser, link, stage)
    publications = await until(lambda: list(ana.track_publications.values()), 120)
    await caption(stage, "a", "We ship", "interim", ana.identity, NAME)
    await caption(stage, "b", "But", "interim")
    await reads(page, ["We ship", "But"])
    await page.clock.install()
    await page.clock.pause_at(await page.evaluate("Date.now() / 1000 + 1"))
    await page.click("#leave")
    await until(lambda: publications[0].muted, 120)
    await caption(stage, "a", "We ship today.", "final", ana.identity, NAME)
    await reads(page, ["We ship today.", "But"])
    await page.clock.resume()
    await shows(page, "#status", "You have left")
    await reads(page, ["We ship today.", "But …"], ".final span")


@pytest.mark.slow
async def test_someone_who_is_removed_stays_out(browser, link, stage):
    page, ana = await join_with_agent(browser, link, stage)
    async with stage.server.api() as control:
        who = api.RoomParticipantIdentity(room=stage.name, identity=ana.identity)
        await control.room.remove_participant(who)
    await shows(page, "#status", "You were removed")
    assert await page.is_visible("#join")


@pytest.mark.slow
async def test_the_box_follows_through_a_rotation_but_not_a_reader_who_scrolled_up(
    browser, link, stage, tmp_path
):
    page, _ = await join_with_agent(browser, link, stage, viewport=PHONE)

    async def add(number):
        await caption(stage, f"{number}", f"Sentence {number} is long enough to take two lines.")
        await shows(page, "#captions", f"Sentence {number} ")
        await page.evaluate(TWO_FRAMES)

    for number in range(12):
        await add(number)
    for number, viewport in enumerate([PHONE_ROTATED, PHONE, PHONE_ROTATED], 12):
        await page.set_viewport_size(viewport)
        await add(number)
        assert await page.evaluate(AT_END)
    await page.screenshot(path=tmp_path / "rotated.png")

    await page.eval_on_selector("#captions", "box => box.scrollTop = 10")
    await page.evaluate(TWO_FRAMES)
    await add(20)
    assert await page.eval_on_selector("#captions", "box => box.scrollTop") == 10


async def test_a_link_without_its_secret_is_named_and_the_whole_one_works(browser, link):
    page = await join(browser, link.partition("#")[0])
    await shows(page, "#problem", "Open the whole link")
    await page.goto(link)
    await shows(page, "#status", NAME)


@pytest.mark.slow
async def test_a_wrong_api_secret_is_named_and_so_is_a_stopped_page_server(
    browser, livekit_server, tmp_path
):
    wrong = livekit_server.environment | {"LIVEKIT_API_SECRET": "not-the-secret" * 3}
    async with page_server(wrong, tmp_path) as link:
        page = await join(browser, link)
        await shows(page, "#problem", "Set LIVEKIT_API_KEY and LIVEKIT_API_SECRET")
        assert "eyJ" not in await page.content() + (tmp_path / "serve.log").read_text()
    await shows(page, "#problem", "Run the command again")


@contextlib.asynccontextmanager
async def livekit_on(port, folder):
    with contextlib.ExitStack() as stack:
        server = run_livekit_server(folder / "livekit.log", port)
        yield await asyncio.to_thread(stack.enter_context, server)


@pytest.mark.slow
@pytest.mark.usefixtures("livekit_server")  # For its skip.
async def test_captions_come_when_livekit_starts_late_and_after_it_is_killed(browser, tmp_path):
    port = free_port()
    environment = LiveKitServer(f"ws://127.0.0.1:{port}").environment
    async with (
        serve(ToneEngine()) as model,
        python(tmp_path / "worker.log", environment | {"VIBEASR_URL": model.url}, *WORKER),
        page_server(environment, tmp_path) as link,
    ):
        page = await join(browser, link)
        for _ in range(2):
            await shows(page, "#problem", f"LiveKit is not answering at ws://127.0.0.1:{port}")
            assert "left" not in await page.inner_text("#status")
            async with livekit_on(port, tmp_path) as server, server.api() as control:
                await gets_a_new_caption(page)
                request = api.ListParticipantsRequest(room="standup")
                assert len((await control.room.list_participants(request)).participants) == 2


@pytest.mark.slow
async def test_a_transcriber_that_starts_or_restarts_late_comes(browser, link, stage, tmp_path):
    page = await join(browser, link)
    async with serve(ToneEngine()) as model:
        environment = stage.server.environment | {"VIBEASR_URL": model.url}
        for _ in range(2):
            await shows(page, "#problem", "Waiting for the transcriber. If it is not running")
            await reads(page, [], ".interim:visible")
            async with python(tmp_path / "worker.log", environment, *WORKER):
                await gets_a_new_caption(page)
                await page.wait_for_selector(".interim")


@pytest.mark.slow
async def test_a_model_that_is_loading_or_cut_off_is_named_and_captions_follow(
    browser, link, stage, tmp_path
):
    port = free_port()
    environment = stage.server.environment | {"VIBEASR_URL": f"ws://127.0.0.1:{port}"}
    async with python(tmp_path / "worker.log", environment, *WORKER) as printed:
        with answering_probes("127.0.0.1", port):
            await printed("is not ready")
            await asyncio.sleep(6)  # By default, a worker then takes no more rooms.
            page = await join(browser, link)
            await shows(page, "#problem", "The model is loading")
        async with serve(ToneEngine(), port):
            await gets_a_new_caption(page)
        await shows(page, "#problem", "The model server is not answering")
        await page.screenshot(path=tmp_path / "cut.png")
        async with serve(ToneEngine(), port):
            await gets_a_new_caption(page)

            await page.wait_for_selector(".interim")
            await page.click("#leave")
            await shows(page, "#status", "You have left")
            assert "…" not in await page.locator(".final:visible span").last.inner_text()
