"""Headless Chromium that can reach loopback and nothing else."""

import contextlib
import shutil

import pytest
from playwright.async_api import async_playwright

_CONFINED = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--disable-features=WebRtcHideLocalIpsWithMdns,MediaRouter",
]


@contextlib.asynccontextmanager
async def open_browser(*flags):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("chromium is not on PATH")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=program, args=[*_CONFINED, *flags]) as it,
    ):
        yield it
