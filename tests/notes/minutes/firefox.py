"""Prints a page with headless Firefox, over WebDriver BiDi. It can look up no host."""

import asyncio
import base64
import itertools
import shutil

import aiohttp
import pytest

_CONFINED = 'user_pref("network.dns.disabled", true);\nuser_pref("network.trr.mode", 5);\n'


async def print_in_firefox(url, profile):
    program = shutil.which("firefox") or shutil.which("firefox-esr")
    if not program:
        pytest.skip("firefox is not on PATH")
    profile.mkdir()
    (profile / "user.js").write_text(_CONFINED)
    options = "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"
    process = await asyncio.create_subprocess_exec(
        program, *options, stdout=asyncio.subprocess.DEVNULL, stderr=asyncio.subprocess.PIPE
    )
    try:
        async for row in process.stderr:
            if b"BiDi listening on" in row:
                return await _print(row.decode().split()[-1], url)
        raise AssertionError("Firefox ended before it listened")
    finally:
        process.terminate()
        await process.communicate()


async def _print(address, url):
    ids = itertools.count()
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(f"{address}/session", max_msg_size=0) as socket,
    ):

        async def call(method, **params):
            await socket.send_json({"id": next(ids), "method": method, "params": params})
            reply = await socket.receive_json()
            assert reply["type"] == "success", reply
            return reply["result"]

        await call("session.new", capabilities={})
        context = (await call("browsingContext.create", type="tab"))["context"]
        await call("browsingContext.navigate", context=context, url=url, wait="complete")
        return base64.b64decode((await call("browsingContext.print", context=context))["data"])
