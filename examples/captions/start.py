"""Starts whatever a room with live captions still lacks, and prints the link to its page.

It looks for LiveKit at LIVEKIT_URL and for the model server at VIBEASR_URL, or else on their usual
ports on this machine. What it starts ends with it. docs/captions.md has more.
"""

import argparse
import asyncio
import contextlib
import functools
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
from livekit import api
from yarl import URL

HERE = Path(__file__).resolve().parent
LIVEKIT_PORT, MODEL_PORT = 7880, 8765
DEV_KEYS = {"LIVEKIT_API_KEY": "devkey", "LIVEKIT_API_SECRET": "secret"}
OFFER_TIMEOUT_S = 8.0
"""LiveKit can take 5 s to report that a worker has taken a room."""
POLL_S = 0.25
MAX_RESTARTS = 5

# Runs a command beside a shell that kills their whole process group when standard input closes.
# The operating system closes it however this process ends, so even `kill -9` leaves nothing behind.
TIED_TO_STDIN = 'exec 3<&0; (read -r _ <&3; kill -KILL 0) & exec "$@" </dev/null 3<&-'


@dataclass
class Program:
    """A child process. If it ends after it `works`, it is started again a few times."""

    name: str
    command: list[str]
    works: Callable[[], bool]
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ), repr=False)
    restarts: int = 0

    def start(self) -> None:
        say(f"Starting {self.name}")
        self.has_worked = False
        self.process = subprocess.Popen(
            ["sh", "-c", TIED_TO_STDIN, "sh", *self.command],
            stdin=subprocess.PIPE,
            env=self.environment,
            start_new_session=True,
        )

    def stop(self) -> None:
        self.process.stdin.close()
        self.process.wait()

    def keep_running(self) -> None:
        if (status := self.process.poll()) is None:
            self.has_worked = self.has_worked or self.works()
        elif self.has_worked and self.restarts < MAX_RESTARTS:
            self.restarts += 1
            say(f"Lost {self.name}, which ended with status {status}")
            self.stop()
            self.start()
        else:
            sys.exit(f"Stopping, because {self.name} ended with status {status}: see above.")


def find_missing(model: str | None, room: str, port: int) -> Iterator[Program]:
    """Yield what has to be started. Each program inherits the settings of those before it."""
    livekit = address("LIVEKIT_URL", LIVEKIT_PORT)
    models = address("VIBEASR_URL", MODEL_PORT)
    if model and not is_missing(models):
        sys.exit(f"The server at {models.origin()} has its own model: stop it, or drop --model.")

    if is_missing(livekit):
        yield livekit_server(livekit)
        has_transcriber = False
    else:
        say(f"Using LiveKit at {livekit.origin()}")
        os.environ.update(DEV_KEYS | dict(os.environ))
        has_transcriber = asyncio.run(transcriber_answers(room))

    if is_missing(models):
        options = [f"--port={models.port}", "--offline-model=none"]
        options += [f"--model={model}"] if model else []
        command = [sys.executable, "-m", "livekit_vibeasr.cli", "serve", *options]
        yield Program("the model server", command, lambda: answers(models, "/health"))
    else:
        say(f"Using the model server at {models.origin()}")

    if has_transcriber:
        say("Using the transcriber that is running")
    else:
        yield transcriber(livekit)

    # A new page server would have a new link, so this one is never started again.
    command = [sys.executable, str(HERE / "serve.py"), f"--room={room}", f"--port={port}"]
    yield Program("the page", command, lambda: False)


def livekit_server(url: URL) -> Program:
    if not shutil.which("livekit-server"):
        sys.exit(
            "livekit-server is not on PATH. Install it (https://github.com/livekit/livekit), or "
            "name a running one with LIVEKIT_URL, LIVEKIT_API_KEY and LIVEKIT_API_SECRET."
        )
    # Any web page can reach loopback, and could listen in if it knew the secret.
    key = os.environ.setdefault("LIVEKIT_API_KEY", "captions")
    secret = os.environ.setdefault("LIVEKIT_API_SECRET", secrets.token_urlsafe())
    command = ["livekit-server", "--logging.level=error", "--config-body", livekit_config(url.port)]
    environment = os.environ | {"LIVEKIT_KEYS": f"{key!r}: {secret!r}"}
    return Program("LiveKit", command, lambda: answers(url, "/"), environment)


def livekit_config(port: int) -> str:
    """Return livekit.yaml with LiveKit on `port`, and a free port for each of its other ports."""
    with contextlib.ExitStack() as probes:

        @functools.cache
        def replacement(written: int) -> int:
            probe = probes.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            probe.bind(("127.0.0.1", 0))
            return port if written == LIVEKIT_PORT else probe.getsockname()[1]

        config = (HERE / "livekit.yaml").read_text()
        return re.sub(r"\b788\d\b", lambda found: str(replacement(int(found[0]))), config)


def transcriber(livekit: URL) -> Program:
    command = [sys.executable, "-m", "livekit.agents", "start", "--dev", "--log-level=WARN"]
    command += ["--log-format=colored", str(HERE.parent / "room_transcriber.py")]
    # A worker would use a proxy even to reach this machine.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not (is_local(livekit) and name.lower().endswith("_proxy"))
    }
    return Program("the transcriber", command, lambda: True, environment)


async def transcriber_answers(room: str) -> bool:
    """LiveKit does not list its workers, so offer the room to one and see whether it is taken."""
    try:
        async with api.LiveKitAPI() as livekit:
            request = api.CreateAgentDispatchRequest(agent_name="transcriber", room=room)
            offer = await livekit.agent_dispatch.create_dispatch(request)
            for _ in range(int(OFFER_TIMEOUT_S / POLL_S)):
                await asyncio.sleep(POLL_S)
                dispatch = await livekit.agent_dispatch.get_dispatch(offer.id, room)
                if dispatch and dispatch.state.jobs:
                    return True
            return False
    except (api.TwirpError, aiohttp.ClientError, TimeoutError) as error:
        if getattr(error, "status", None) == 401:
            sys.exit(
                "LiveKit refuses the key: set LIVEKIT_API_KEY and LIVEKIT_API_SECRET to its own."
            )
        sys.exit("What is at that address does not answer as LiveKit does: check LIVEKIT_URL.")


def address(variable: str, default_port: int) -> URL:
    os.environ[variable] = os.environ.get(variable, "").strip() or f"ws://127.0.0.1:{default_port}"
    with contextlib.suppress(ValueError):
        url = URL(os.environ[variable])
        if url.scheme in ("ws", "wss", "http", "https") and url.host:
            return url
    sys.exit(f"{variable} must look like ws://127.0.0.1:{default_port}.")


def is_local(url: URL) -> bool:
    return url.host in ("127.0.0.1", "localhost")


def is_missing(url: URL) -> bool:
    """Whether the address is one that this command can serve, and nothing listens there yet."""
    if not is_local(url) or url.scheme not in ("ws", "http"):
        return False
    with contextlib.suppress(OSError), socket.create_connection((url.host, url.port), timeout=5):
        return False
    return True


def answers(url: URL, path: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.suppress(OSError), direct.open(f"http://127.0.0.1:{url.port}{path}", timeout=1):
        return True
    return False


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="default: the best one for this machine")
    parser.add_argument("--room", default=f"captions-{secrets.token_hex(4)}", help="default: new")
    parser.add_argument("--port", type=int, default=0, help="the page's; default: any free port")
    programs = list(find_missing(**vars(parser.parse_args())))
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as running:
        for program in programs:
            program.start()
            running.callback(program.stop)
        while True:
            time.sleep(POLL_S)
            for program in programs:
                program.keep_running()


if __name__ == "__main__":
    main()
