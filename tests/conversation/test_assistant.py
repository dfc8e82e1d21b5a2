"""agents/assistant.py: its tool in a session, and the whole worker in a real room."""

import contextlib
import io
import json
import runpy
import wave
from unittest.mock import MagicMock

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from livekit import api
from livekit.agents import ChatContext
from livekit.plugins import openai

from agents import assistant
from benchmarks.long_conversation import FACT
from livekit_vibeasr.conversation.guard import apology_in
from livekit_vibeasr.conversation.judge import AddresseeJudge
from livekit_vibeasr.core.text import estimate_tokens
from livekit_vibeasr.media import read_audio
from tests.examples import visitor
from tests.support.conversations import call as tool_call
from tests.support.conversations import user_lines
from tests.support.programs import python
from tests.support.rooms import ServerStage
from tests.support.serving import free_port, serve, until
from tests.support.tones import ToneEngine, say, silence


def obey(chat_ctx):
    """Take "Nova, add milk" for a call of the tool, and read out its result."""
    if (last := chat_ctx.items[-1]).type == "function_call_output":
        return last.output
    action, _, item = user_lines(chat_ctx)[-1].split("Nova, ")[1].strip('."').partition(" ")
    return tool_call("to_do_list", json.dumps({"action": action, "item": item}))


async def test_each_person_has_their_own_to_do_list(new_call):
    call = new_call(answer=obey)
    await call.start(assistant.Assistant(call.conversation))
    await call.join("other-ana", "Ana")
    call.say("ana", "Nova, add Milk.")
    call.say("ben", "Nova, add stamps.")
    await call.replied(2)

    assert await call.ask("other-ana", "Nova, read.") == "Their list is now: []"
    assert "not on their list" in await call.ask("ben", "Nova, remove milk.")
    assert await call.ask("ana", "Nova, read.") == "Their list is now: ['Milk']"
    assert await call.ask("ana", "Nova, remove milk.") == "Their list is now: []"


def test_a_missing_llm_is_named(monkeypatch):
    monkeypatch.delenv("VIBEASR_LLM_URL", raising=False)
    with pytest.raises(ValueError, match="VIBEASR_LLM_URL"):
        assistant.create_llm()


@pytest.mark.parametrize(("directory", "offline_model"), [("", "none"), ("meetings", None)])
def test_the_offline_model_is_loaded_only_for_minutes(monkeypatch, directory, offline_model):
    monkeypatch.setenv("VIBEASR_LLM_URL", "http://127.0.0.1:9/v1")
    monkeypatch.setenv("VIBEASR_LLM_MODEL", "any")
    monkeypatch.setenv("ASSISTANT_MINUTES_DIRECTORY", directory)
    monkeypatch.setattr("livekit_vibeasr.private_server", private_server := MagicMock())
    monkeypatch.setattr("livekit.agents.cli.run_app", MagicMock())
    runpy.run_path(assistant.__file__, run_name="__main__")
    private_server.assert_called_once_with(offline_model=offline_model)


@pytest.mark.parametrize(
    ("refuses", "efforts"), [(False, ["none", "none"]), (True, ["none", None, None])]
)
async def test_doubt_goes_to_the_llm_with_thinking_off(new_call, monkeypatch, refuses, efforts):
    asked = []

    async def judge(request):
        asked.append((await request.json()).get("reasoning_effort"))
        if refuses and asked[-1]:
            return web.json_response({"error": {"message": "unknown option"}}, status=400)
        chunk = {"id": "1", "choices": [{"index": 0, "delta": {"content": "Yes"}}]}
        body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
        return web.Response(text=body, content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/v1/chat/completions", judge)
    async with TestServer(app) as server:
        monkeypatch.setattr("livekit_vibeasr.conversation.judge._TIMEOUT_S", 60)
        monkeypatch.setenv("VIBEASR_LLM_URL", str(server.make_url("/v1")))
        monkeypatch.setenv("VIBEASR_LLM_MODEL", "any")
        floor = assistant.create_floor()
        call = await new_call(floor).start()
        for person in ("ana", "ben"):
            assert await call.ask(person, "Nova explained the plan.") == f"Yes, {person.title()}."
        await floor.llm.aclose()
    assert asked == efforts


async def test_doubt_reaches_an_llm_on_the_responses_api(monkeypatch):
    monkeypatch.setattr("livekit_vibeasr.conversation.judge._TIMEOUT_S", 60)
    asked = []

    async def respond(request):
        asked.append(await request.json())
        return web.Response(text="", content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/v1/responses", respond)
    async with TestServer(app) as server:
        url = str(server.make_url("/v1"))
        model = openai.responses.LLM(model="any", base_url=url, api_key="key", use_websocket=False)
        async with model:
            await AddresseeJudge(model).decide(ChatContext())
    assert len(asked) == 1


def test_the_worker_takes_a_language_and_aliases(monkeypatch):
    monkeypatch.setenv("VIBEASR_LLM_URL", "http://127.0.0.1:9/v1")
    monkeypatch.setenv("VIBEASR_LLM_MODEL", "any")
    monkeypatch.setenv("ASSISTANT_LANGUAGE", "de")
    monkeypatch.setenv("ASSISTANT_ALIASES", "Frau Nova, Computer,")
    floor = runpy.run_path(assistant.__file__)["create_floor"]()
    assert (floor.names, floor.language) == (("Nova", "Frau Nova", "Computer"), "de")


async def complete(request):
    last = (await request.json())["messages"][-1]
    function = {"name": "to_do_list", "arguments": '{"action": "add", "item": "milk"}'}
    if last["role"] == "tool":
        delta, reason = {"content": last["content"]}, "stop"
    else:
        call = {"index": 0, "id": "call_1", "type": "function", "function": function}
        delta, reason = {"tool_calls": [call]}, "tool_calls"
    chunk = {"id": "1", "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
    body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    return web.Response(text=body, content_type="text/event-stream")


@contextlib.asynccontextmanager
async def models(spoken, complete=complete):
    async def synthesise(request):
        spoken.append((await request.json())["input"])
        with wave.open(file := io.BytesIO(), "wb") as writer:
            writer.setparams((1, 2, 24_000, 0, "NONE", ""))
            writer.writeframes(say("one two three").tobytes())
        return web.Response(body=file.getvalue(), content_type="audio/wav")

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    app.router.add_post("/v1/audio/speech", synthesise)
    async with TestServer(app) as server:
        yield str(server.make_url("/v1"))


@pytest.mark.slow
@pytest.mark.parametrize("has_tts", [False, True])
async def test_the_worker_answers_beside_a_note_taker(livekit_server, tmp_path, has_tts):
    spoken, readers, stage = [], [], ServerStage(livekit_server)
    async with models(spoken) as url, serve(ToneEngine()) as recogniser:
        environment = livekit_server.environment | {
            "VIBEASR_URL": recogniser.url,
            "VIBEASR_LLM_URL": url,
            "VIBEASR_LLM_MODEL": "any",
            "VIBEASR_TTS_URL": url if has_tts else "",
            "ASSISTANT_MINUTES_DIRECTORY": str(tmp_path / "meetings"),
            "ASSISTANT_HEALTH_PORT": str(free_port()),
        }
        async with (
            python(tmp_path / "worker.log", environment, "agents/assistant.py", "start") as printed,
            livekit_server.api() as client,
            contextlib.aclosing(stage),
        ):
            await printed("registered worker")
            ana, ben = await stage.join("ana", "Ana"), await stage.join("ben", "Ben")
            ana.room.on("track_published", lambda track: track.set_subscribed(True))
            ana.room.register_text_stream_handler(
                "lk.transcription", lambda r, _: readers.append(r)
            )
            dispatch = api.CreateAgentDispatchRequest(agent_name="assistant", room=stage.name)
            await client.agent_dispatch.create_dispatch(dispatch)
            await until(lambda: list(tmp_path.glob("meetings/*")), 120)

            await ben.room.local_participant.send_text("Nova, add milk", topic="lk.chat")
            await until(lambda: readers, 60)
            assert await readers[0].read_all() == "Their list is now: ['milk']"
            assert bool(spoken) == has_tts

            await client.room.delete_room(api.DeleteRoomRequest(room=stage.name))
            (minutes,) = await until(lambda: list(tmp_path.glob("meetings/*/minutes.json")), 60)
    assert "milk" in minutes.read_text()


@contextlib.asynccontextmanager
async def worker(livekit_server, tmp_path, complete):
    async with models([], complete) as url, serve(ToneEngine()) as recogniser:
        environment = livekit_server.environment | {
            "VIBEASR_URL": recogniser.url,
            "VIBEASR_LLM_URL": url,
            "VIBEASR_LLM_MODEL": "any",
            "ASSISTANT_MINUTES_DIRECTORY": str(tmp_path / "meetings"),
            "ASSISTANT_HEALTH_PORT": str(free_port()),
        }
        command = "agents/assistant.py", "start"
        async with python(tmp_path / "worker.log", environment, *command) as printed:
            await printed("registered worker")
            yield


class RememberingModel:
    """Searches when asked about Ben, and otherwise reads out the start of its prompt."""

    def __init__(self):
        self.requests = []
        self.is_down = False

    async def complete(self, request):
        self.requests.append(body := await request.json())
        first, *_, last = messages = body["messages"]
        if self.is_down:
            return web.json_response({"error": {"message": "down"}}, status=400)
        if "running summary" in first["content"]:
            delta = {"content": FACT if FACT in last["content"] else "They talked."}
        elif last["role"] == "tool":
            delta = {"content": last["content"]}
        elif "tools" not in body:
            delta = {"content": "{}"}
        elif "Ben" in last["content"]:
            function = {"name": "search_transcript", "arguments": '{"words": "budget"}'}
            call = {"index": 0, "id": f"c{len(self.requests)}", "type": "function"}
            delta = {"tool_calls": [call | {"function": function}]}
        else:
            delta = {"content": messages[1]["content"]}
        reason = "tool_calls" if "tool_calls" in delta else "stop"
        chunk = {"id": "1", "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
        text = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
        return web.Response(text=text, content_type="text/event-stream")


@pytest.mark.slow
@pytest.mark.timeout(400)
async def test_the_worker_remembers_outlasts_its_llm_and_forgets(livekit_server, tmp_path):
    model, stage, replies, told = RememberingModel(), ServerStage(livekit_server), [], []

    async def is_told(text):
        while text not in await (await until(lambda: told, 60)).pop(0).read_all():
            pass

    async def ask(text):
        await ana.type(text)
        await until(lambda: replies, 60)
        return await replies.pop().read_all()

    async with (
        worker(livekit_server, tmp_path, model.complete),
        livekit_server.api() as client,
        contextlib.aclosing(stage),
    ):
        ana, ben = await stage.join("ana", "Ana"), await stage.join("ben", "Ben")
        ana.room.register_text_stream_handler("lk.transcription", lambda r, _: replies.append(r))
        ben.room.register_text_stream_handler("lk.chat", lambda reader, _: told.append(reader))
        dispatch = api.CreateAgentDispatchRequest(agent_name="assistant", room=stage.name)
        await client.agent_dispatch.create_dispatch(dispatch)
        await is_told("Send /optout")

        await ben.type(FACT)
        for number in range(60):
            await ben.type(f"Point {number}. " + "The office should be painted green. " * 10)
        # A question stops a summary that is being written, so wait until the first one is kept.
        summarised = f'Summary so far: "{FACT}"'
        await until(lambda: any(summarised in str(each) for each in model.requests), 60)
        assert f'Ben: "{FACT}"' in await ask("Nova, what did Ben say about the budget?")
        assert FACT in await ask("Nova, summarise so far.")

        model.is_down = True
        for _ in range(5):
            assert await ask("Nova, are you there?") == apology_in("en")
        model.is_down = False
        sizes = [estimate_tokens(json.dumps(request)) for request in model.requests]
        assert max(sizes) < 8192

        await ben.type("/optout")
        await is_told("The assistant has forgotten")
        model.requests.clear()
        await ben.type("My salary is private.")
        assert "opted out" in await ask("Nova, what did Ben say about the budget?")
        assert not any(word in json.dumps(model.requests) for word in ("48,500", "green", "salary"))

        await client.room.delete_room(api.DeleteRoomRequest(room=stage.name))
        (minutes,) = await until(lambda: list(tmp_path.glob("meetings/*/minutes.json")), 90)
    assert minutes.read_text().count(apology_in("en")) >= 5
    assert "salary" not in minutes.read_text()
    assert "48,500" not in (tmp_path / "worker.log").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("agent", [pytest.param("assistant", marks=visitor.needs_page)])
async def test_the_manuals_first_steps_show_a_reply(livekit_server, golden, tmp_path, agent):
    speech = np.concatenate(list(read_audio(golden / "clips/meeting.wav")))[:48_000]
    page_server = "examples/captions/serve.py", "--agent", agent
    async with (
        worker(livekit_server, tmp_path, complete),
        python(tmp_path / "serve.log", livekit_server.environment, *page_server) as printed,
        visitor.browser_saying(np.concatenate([speech, silence(8)]), tmp_path) as browser,
    ):
        page = await visitor.join(browser, await visitor.read_link(printed))
        await page.locator(".final", has_text="Their list is now").first.wait_for()
        await page.wait_for_selector("#problem", state="hidden")
