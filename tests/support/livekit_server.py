"""A real `livekit-server`, with the configuration that ships in examples/captions."""

import asyncio
import contextlib
import os
import signal
import subprocess
import time
import urllib.request
from dataclasses import dataclass, replace

from livekit import api

from examples.captions.start import livekit_config

from .serving import free_port


@dataclass(frozen=True)
class LiveKitServer:
    url: str
    pid: int = 0
    api_key: str = "test"
    api_secret: str = "a-secret-for-tests-on-loopback-only"

    @property
    def environment(self):
        return {
            "LIVEKIT_URL": self.url,
            "LIVEKIT_API_KEY": self.api_key,
            "LIVEKIT_API_SECRET": self.api_secret,
        }

    def api(self):
        return api.LiveKitAPI(self.url, self.api_key, self.api_secret)

    def token(self, room, identity, *, name="", kind="standard", attributes=None, **grants):
        """A person's token has only the default grants, unless more are given."""
        if kind == "agent":
            grants |= {"agent": True, "can_update_own_metadata": True}
        grants = api.VideoGrants(room_join=True, room=room, **grants)
        token = api.AccessToken(self.api_key, self.api_secret).with_grants(grants).with_kind(kind)
        token = token.with_identity(identity).with_name(name).with_attributes(attributes or {})
        return token.to_jwt()


@contextlib.contextmanager
def run_livekit_server(log_path, port=None):
    port = port or free_port()
    server = LiveKitServer(f"ws://127.0.0.1:{port}")
    keys = f"{server.api_key}: {server.api_secret}"
    command = ["livekit-server", "--keys", keys, "--config-body", livekit_config(port)]
    with log_path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            _wait_until_up(process, port, log_path)
            yield replace(server, pid=process.pid)
        finally:
            process.kill()


def _wait_until_up(process, port, log_path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), direct.open(f"http://127.0.0.1:{port}", timeout=1):
            return
        time.sleep(0.05)
    raise RuntimeError(f"livekit-server did not start:\n{log_path.read_text()}")


FROZEN_S = 2.0


async def freeze(livekit):
    """Afterwards, WebRTC's jitter buffer can go on delaying the audio by as long as this took."""
    os.kill(livekit.pid, signal.SIGSTOP)
    try:
        await asyncio.sleep(FROZEN_S)
    finally:
        os.kill(livekit.pid, signal.SIGCONT)
