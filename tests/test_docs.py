"""The manual's Python runs, its commands parse, and its links lead somewhere."""

import asyncio
import contextlib
import importlib.util
import inspect
import re
import shlex
from pathlib import Path

import pytest
import typer
from aiohttp import web
from aiohttp.test_utils import TestServer
from livekit.agents import Agent
from livekit.agents.testing import fake_job_context

import livekit_vibeasr
from livekit_vibeasr import cli
from tests.notes.minutes.test_endpoint import streamed
from tests.support.rooms import LocalStage
from tests.support.serving import serve, until
from tests.support.sessions import ScriptedLLM
from tests.support.vibevoice import load_miniature, load_offline_miniature

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@pytest.fixture
async def addresses(monkeypatch, tmp_path):
    """Start the servers that snippets name, and map the manual's addresses to theirs."""

    async def complete(request):
        return streamed("{}")

    (tmp_path / "tests").symlink_to(ROOT / "tests")
    monkeypatch.chdir(tmp_path)
    llm = web.Application()
    llm.router.add_post("/v1/chat/completions", complete)
    async with (
        contextlib.aclosing(load_miniature()) as engine,
        contextlib.aclosing(load_offline_miniature()) as offline,
        serve(engine, offline=offline) as server,
        TestServer(llm) as llm_server,
    ):
        monkeypatch.setenv("VIBEASR_URL", server.url)
        yield {
            "127.0.0.1:8765": server.url.removeprefix("ws://"),
            "127.0.0.1:8080": f"127.0.0.1:{llm_server.port}",
        }


async def run_in_job(function):
    """Call a snippet's entrypoint in a room, which it must then be listening to."""
    stage = LocalStage()
    async with contextlib.aclosing(stage):
        ana = await stage.join("ana", "Ana")
        with fake_job_context(room=stage.room) as ctx:
            known = {"ctx": ctx, "agent": Agent(instructions=""), "llm": ScriptedLLM(), "tts": None}
            await function(*(known[name] for name in inspect.signature(function).parameters))
            await until(lambda: len(ana.track._audio_streams))
            if ctx._primary_agent_session:
                await ctx._primary_agent_session.aclose()
            await asyncio.gather(*(callback("") for callback in ctx._shutdown_callbacks))


@pages_with("python")
async def test_python_snippets_run_in_order(page, addresses):
    namespace = {"__name__": "snippet"}
    for code in blocks(page, "python"):
        for written, real in addresses.items():
            code = code.replace(written, real)
        if "asyncio.run(" in code or "OpenAI(" in code:  # These block, and the servers must not.
            await asyncio.to_thread(exec, code, namespace)
        else:
            exec(code, namespace)
            for name in re.findall(r"^async def (\w+)", code, re.MULTILINE):
                await run_in_job(namespace[name])


def parse_command(arguments):
    command = typer.main.get_command(cli.app)
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    command.make_context("vibeasr", arguments)


@pages_with("sh")
def test_commands_exist_and_take_their_options(page):
    for line in "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        words = shlex.split(re.sub(r"^(\w+=\S+ )+| > .*", "", line), comments=True)
        match words:
            case ["vibeasr", *arguments]:
                parse_command(arguments)
            case ["python", "-m", module, *_]:
                assert importlib.util.find_spec(module), line
            case ["python", script, *_]:
                assert (ROOT / script).is_file(), line
            case ["make", target]:
                assert f"\n{target}:" in (ROOT / "Makefile").read_text(), line


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page_and_the_api_page_every_name():
    readme, api = PAGES[0].read_text(), (ROOT / "docs/api.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
    assert [name for name in livekit_vibeasr.__all__ if f"`{name}`" not in api] == []


def test_no_session_that_we_show_uploads_its_recording_to_livekit_cloud():
    programs = [code for page in PAGES for code in blocks(page, "python")]
    programs += [p.read_text() for p in [*ROOT.glob("agents/*.py"), *ROOT.glob("examples/*.py")]]
    starts = [re.findall(r"(?:session|conversation)\.start\((.*)", code) for code in programs]
    assert all("record=False" in arguments for found in starts for arguments in found)
    first_agent = blocks(PAGES[0], "python")[0]
    assert "record=False)" in first_agent


def test_the_architecture_page_names_only_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", (ROOT / "docs/architecture.md").read_text())
    homes = ROOT, ROOT / "livekit_vibeasr"
    assert paths
    assert [path for path in paths if not any((home / path).exists() for home in homes)] == []
