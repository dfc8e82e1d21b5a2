import asyncio
import json
import shutil
import time
from email.utils import formatdate

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from livekit.agents.testing import fake_job_context
from pydantic import Field, create_model

from livekit_vibeasr.core.text import word_keys
from livekit_vibeasr.notes.minutes import (
    asking,
    load_minutes,
    prompt,
    save_minutes,
    summarize,
    words,
)
from livekit_vibeasr.notes.minutes.endpoint import openai_llm
from livekit_vibeasr.notes.minutes.model import SECTIONS

from . import llama
from .long_meeting import assert_complete, long_meeting, take_notes
from .meeting import entry, minutes_of, rows_of

NOTES = json.dumps({"decisions": [entry("Friday", [3], "move the launch")]})
CHARS_PER_TOKEN = 4


def streamed(text, prompt_tokens=None, **delta):
    chunks = [{"id": "1", "choices": [{"index": 0, "delta": {"content": text, **delta}}]}]
    if prompt_tokens:
        chunks.append({"id": "1", "choices": [], "usage": {"prompt_tokens": prompt_tokens}})
    body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    return web.Response(text=body, content_type="text/event-stream")


def notes_on(body, last_chars=0):
    rules, data = (message["content"] for message in body["messages"])
    return json.dumps(take_notes(rules, rows_of(data[-last_chars:])))


def num_tokens(body):
    return sum(len(message["content"]) for message in body["messages"]) // CHARS_PER_TOKEN


async def ask(answer, key=None, path="/v1", minutes=None, **options):
    """Return the minutes, and each request."""
    requests = []

    async def complete(request):
        requests.append(request)
        return answer(await request.json())

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    async with TestServer(app) as server, openai_llm(str(server.make_url(path)), "m", key) as llm:
        return await summarize(minutes or minutes_of(), llm, **options), requests


@pytest.mark.parametrize(("key", "path"), [(None, "/v1/"), ("ours\n", "/v1/chat/completions")])
async def test_no_credential_is_sent_but_the_one_given(monkeypatch, key, path):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "theirs")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer theirs\nX-Key: theirs")
    monkeypatch.setenv("LIVEKIT_WORKER_TOKEN", "theirs")

    with fake_job_context():
        minutes, [request] = await ask(lambda _: streamed(NOTES), key, path)

    assert (minutes.llm, len(minutes.decisions)) == ("m", 1)
    assert request.headers.get("Authorization") == (key and "Bearer ours")
    assert "theirs" not in str(request.headers) and "api-key" not in request.headers


@pytest.mark.parametrize("path", ["/v1", "/v1/chat/completions"])
async def test_an_azure_url_keeps_its_query_and_gets_the_key_in_its_own_header(path):
    minutes, [request] = await ask(lambda _: streamed(NOTES), "k", f"{path}?api-version=2024-10-21")
    assert minutes.decisions
    assert (dict(request.query), request.headers["api-key"]) == ({"api-version": "2024-10-21"}, "k")


@pytest.mark.parametrize(("limit", "kept"), [(4096, 2046), (4096, 4096), (3000, 1500)])
async def test_a_server_that_cuts_prompts_short_is_sent_less(limit, kept):
    def answer(body):
        if num_tokens(body) <= limit:
            return streamed(notes_on(body), num_tokens(body))
        return streamed(notes_on(body, kept * CHARS_PER_TOKEN), kept)

    minutes, _ = await ask(answer, minutes=long_meeting(400), context_tokens=32768)
    assert_complete(minutes)


async def test_a_server_whose_count_means_nothing_still_gives_notes():
    minutes, _ = await ask(lambda body: streamed(notes_on(body), 1), minutes=long_meeting(400))
    assert_complete(minutes)


async def test_a_server_that_refuses_long_prompts_is_sent_less():
    def answer(body):
        return web.Response(status=400) if num_tokens(body) > 2000 else streamed(notes_on(body))

    assert_complete((await ask(answer, minutes=long_meeting(400)))[0])


@pytest.mark.parametrize("form", ["seconds", "date", "unsaid"])
async def test_a_rate_limit_of_a_minute_is_waited_out(virtual_time, form):
    opens_at, times = time.time() + 60, []

    def answer(body):
        times.append(time.time())
        if len(times) == 1 or time.time() >= opens_at:
            return streamed(notes_on(body))
        header = {"seconds": "20", "date": formatdate(opens_at + 1, usegmt=True)}.get(form)
        return web.Response(status=429, headers={"Retry-After": header} if header else {})

    assert_complete((await ask(answer, minutes=long_meeting(400)))[0])
    num_refused = sum(each < opens_at for each in times) - 1
    assert num_refused == {"seconds": 3, "date": 1}.get(form, num_refused)


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "86400"}, {"Retry-After": "soon"}])
async def test_a_quota_that_is_used_up_is_not_waited_for_without_end(virtual_time, headers):
    began = asyncio.get_running_loop().time()
    minutes, _ = await ask(lambda _: web.Response(status=429, headers=headers))
    assert "rate limit or quota" in minutes.notes_failure
    assert asyncio.get_running_loop().time() - began < asking.MAX_WAIT_S + 5


@pytest.mark.parametrize("style", ["tags", "closing tag", "field", "until the cap", "open tag"])
async def test_a_model_that_thinks_aloud_gives_complete_notes(style):
    thought = 'Perhaps {"decisions": []} would do? No. ' * 1000

    def answer(body):
        if style == "until the cap" and body.get("reasoning_effort") != "none":
            return streamed("", reasoning=thought)
        if style == "open tag" and body.get("reasoning_effort") != "none":
            return streamed(f"<think>{thought}")
        before = {"tags": f"<think>{thought}</think>", "closing tag": f"{thought}</think>"}
        return streamed(before.get(style, "") + notes_on(body), reasoning=thought)

    assert_complete((await ask(answer, minutes=long_meeting(400)))[0])


@pytest.mark.parametrize("cap_tokens", [1024, 256])
async def test_a_server_that_caps_replies_is_asked_for_less_at_a_time(cap_tokens):
    num_cut = 0

    def answer(body):
        nonlocal num_cut
        num_cut += len(text := notes_on(body)) > cap_tokens * CHARS_PER_TOKEN
        return streamed(text[: cap_tokens * CHARS_PER_TOKEN])

    minutes, _ = await ask(answer, minutes=long_meeting(800), context_tokens=128_000)
    assert_complete(minutes)
    assert num_cut


async def test_a_reply_that_is_always_cut_off_is_reported_as_that():
    minutes, _ = await ask(lambda _: streamed(NOTES[:-9]))
    assert minutes.notes_failure == "the LLM's reply was cut off"


async def test_thinking_can_be_turned_off():
    async def complete(request):
        return streamed(NOTES if (await request.json())["reasoning_effort"] == "none" else "")

    app = web.Application()
    app.router.add_post("/chat/completions", complete)
    async with (
        TestServer(app) as server,
        openai_llm(str(server.make_url("")), "m", thinking=False) as llm,
    ):
        assert (await summarize(minutes_of(), llm)).decisions


async def test_a_redirect_is_not_followed(virtual_time):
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
        asking, "read_reply", lambda *a: replies.append(read_reply(*a)) or replies[-1]
    )
    # This model fills each list to its bound, which takes thousands of tokens.
    lists = {
        key: prompt.MeetingReply.model_fields[key].annotation for key in ("summary", "action_items")
    }
    one_each = {key: (kind, Field(min_length=1, max_length=1)) for key, kind in lists.items()}
    monkeypatch.setattr(prompt, "MeetingReply", create_model("Reply", **one_each))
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
