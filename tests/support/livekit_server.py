"""A real `livekit-server`, confined to loopback."""

import contextlib
import json
import socket
import subprocess
import time
import urllib.request
from dataclasses import dataclass

from livekit import api

from .serving import free_port


@dataclass(frozen=True)
class LiveKitServer:
    url: str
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

    def token(self, room, identity, *, name="", kind="standard", attributes=None):
        grants = api.VideoGrants(
            room_join=True, room=room, agent=kind == "agent", can_update_own_metadata=True
        )
        token = api.AccessToken(self.api_key, self.api_secret).with_grants(grants).with_kind(kind)
        token = token.with_identity(identity).with_name(name).with_attributes(attributes or {})
        return token.to_jwt()


@contextlib.contextmanager
def run_livekit_server(log_path):
    port, udp_port = free_port(), free_port()
    stun = socket.socket(type=socket.SOCK_DGRAM)
    stun.bind(("127.0.0.1", 0))
    server = LiveKitServer(f"ws://127.0.0.1:{port}")
    config = {
        "port": port,
        "bind_addresses": ["127.0.0.1"],
        "keys": {server.api_key: server.api_secret},
        "rtc": {
            "tcp_port": 0,
            "udp_port": udp_port,
            "node_ip": "127.0.0.1",
            "use_external_ip": False,
            "enable_loopback_candidate": True,
            "ips": {"includes": ["127.0.0.1/32"]},
            # Without one, clients are told to use Google's. It cannot be the media port, since
            # they take whatever comes from there for a STUN reply.
            "stun_servers": [f"127.0.0.1:{stun.getsockname()[1]}"],
        },
    }
    command = ["livekit-server", "--config-body", json.dumps(config)]
    with log_path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            _wait_until_up(process, port, log_path)
            yield server
        finally:
            process.kill()
            stun.close()


def _wait_until_up(process, port, log_path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), direct.open(f"http://127.0.0.1:{port}", timeout=1):
            return
        time.sleep(0.05)
    raise RuntimeError(f"livekit-server did not start:\n{log_path.read_text()}")
