import json
import shutil

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from livekit.agents.testing import fake_job_context
from pydantic import Field, create_model

from livekit_vibeasr.core.text import word_keys
from livekit_vibeasr.notes.minutes import asking, load_minutes, save_minutes, summarize, words
from livekit_vibeasr.notes.minutes.endpoint import openai_llm
from livekit_vibeasr.notes.minutes.model import SECTIONS

from . import llama
from .meeting import entry, minutes_of

NOTES = json.dumps({"decisions": [entry("Friday", [3], "move the launch")]})


def streamed(text):
    chunk = {"id": "1", "choices": [{"index": 0, "delta": {"content": text}}]}
    body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    return web.Response(text=body, content_type="text/event-stream")


async def ask(answer, key=None, path="/v1"):
    """Return the minutes, and the headers of each request."""
    headers = []

    async def complete(request):
        headers.append(request.headers)
        return answer(await request.json())

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    async with TestServer(app) as server, openai_llm(str(server.make_url(path)), "m", key) as llm:
        return await summarize(minutes_of(), llm), headers


@pytest.mark.parametrize(("key", "path"), [(None, "/v1/"), ("ours\n", "/v1/chat/completions")])
async def test_no_credential_is_sent_but_the_one_given(monkeypatch, key, path):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "theirs")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer theirs\nX-Key: theirs")
    monkeypatch.setenv("LIVEKIT_WORKER_TOKEN", "theirs")

    with fake_job_context():
        minutes, [headers] = await ask(lambda _: streamed(NOTES), key, path)

    assert (minutes.llm, len(minutes.decisions)) == ("m", 1)
    assert headers.get("Authorization") == (key and "Bearer ours")
    assert "theirs" not in str(headers)


async def test_a_redirect_is_not_followed():
    replies = iter([web.Response(status=307, headers={"Location": "/absent"}), streamed(NOTES)])
    minutes, _ = await ask(lambda _: next(replies))
    assert minutes.decisions


async def test_a_refused_key_is_reported_without_the_servers_message():
    minutes, _ = await ask(lambda _: web.Response(status=401, text="Bad key: ours"), "ours")
    assert minutes.failed_parts[0].reason == "the LLM's server answered 401: check the key"


async def test_the_model_is_held_to_a_schema():
    minutes, _ = await ask(lambda body: streamed(NOTES if "response_format" in body else "Sure!"))
    assert minutes.decisions and not minutes.failed_parts


async def test_a_server_that_refuses_schemas_is_asked_without_one():
    def answer(body):
        return web.Response(status=400) if "response_format" in body else streamed(NOTES)

    minutes, _ = await ask(answer)
    assert minutes.decisions and not minutes.failed_parts


@pytest.mark.parametrize(
    "arguments",
    [
        ("", "m"),
        ("localhost:8000", "m"),
        ("http://me:secret@127.0.0.1/v1", "m"),
        ("http://127.0.0.1/v1", " "),
        ("http://127.0.0.1/v1", "m", "secret\nkey"),
    ],
)
def test_bad_settings_are_refused_without_repeating_them(arguments):
    with pytest.raises(ValueError, match="LLM") as caught:
        openai_llm(*arguments)
    assert "secret" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on PATH")
async def test_a_small_real_models_inventions_are_left_out(tmp_path, monkeypatch):
    replies, read_reply = [], asking.read_reply
    monkeypatch.setattr(
        asking, "read_reply", lambda t: replies.append(read_reply(t)) or replies[-1]
    )
    # This model fills each list to its bound, which takes thousands of tokens.
    lists = {key: asking.Reply.model_fields[key].annotation for key in ("topics", "action_items")}
    one_each = {key: (kind, Field(min_length=1, max_length=1)) for key, kind in lists.items()}
    monkeypatch.setattr(asking, "Reply", create_model("Reply", **one_each))
    llama.convert(tmp_path / "model.gguf")
    async with llama.llama_server(tmp_path / "model.gguf", tmp_path / "server.log") as url:
        async with openai_llm(url, llama.MODEL, "wrong") as llm:
            refused = await summarize(minutes_of(), llm)
        async with openai_llm(url, llama.MODEL, llama.KEY) as llm:
            save_minutes(await summarize(minutes_of(), llm), tmp_path)

    minutes = load_minutes(tmp_path)
    kept = [item for section in SECTIONS for item in getattr(minutes, section)]
    written = sum(len(entries) for reply in replies for entries in reply.values())
    print(f"{written} written, {len(kept)} kept, left out: {minutes.rejected}", *replies)
    assert "check the key" in refused.failed_parts[0].reason
    assert written >= len(kept) + sum(minutes.rejected.values()) > len(kept)
    for item in kept:
        said = " ".join(minutes.lines[number - 1].text for number in item.lines)
        assert item.quote in said and words.is_evidence(word_keys(item.quote))
