"""Serves the captions page on loopback, mints its LiveKit tokens and calls in the transcriber.

It reads LIVEKIT_URL, LIVEKIT_API_KEY and LIVEKIT_API_SECRET.
"""

import argparse
import asyncio
import json
import math
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from datetime import timedelta
from pathlib import Path

import aiohttp
from aiohttp import web
from livekit import api

HERE = Path(__file__).resolve().parent
CLIENT = HERE / "node_modules/livekit-client/dist/livekit-client.esm.mjs"
FILES = {
    "/": HERE / "index.html",
    "/captions.js": HERE / "captions.js",
    "/transcript.js": HERE / "transcript.js",
    "/livekit.js": CLIENT,
}
MAX_NAME_CHARS = 80
TRANSCRIBER = "transcriber"
OFFER_TIMEOUT_S = 8.0
"""For a worker to take the room. LiveKit can take 5 s to report that one has."""
JOIN_TIMEOUT_S = 60.0
"""For a worker that has taken the room to start a process and join."""


class Dispatcher:
    """Keeps a transcriber in the room. LiveKit offers a room to its workers only once."""

    def __init__(self, livekit: api.LiveKitAPI, room: str, agent: str) -> None:
        self._livekit = livekit
        self._agent = agent
        self._room = room
        self._offered_at: dict[str, float] = {}
        self._lock = asyncio.Lock()

    async def check(self) -> str:
        """Call in a transcriber if people lack one. Return what stops captions, if anything."""
        async with self._lock:
            request = api.ListParticipantsRequest(room=self._room)
            everyone = (await self._livekit.room.list_participants(request)).participants
            for participant in everyone:
                if participant.attributes.get("lk.agent_name") == self._agent:
                    # Expire the old offers, so that the room is offered again as soon as it leaves.
                    self._offered_at = dict.fromkeys(self._offered_at, -math.inf)
                    return participant.attributes.get("vibeasr.problem", "")
            if not everyone or await self._offer_room():
                return f"Waiting for the {self._agent}, which is on its way."
            if self._agent != TRANSCRIBER:
                return f"Waiting for the {self._agent}. If its worker is not running, start it."
            return (
                "Waiting for the transcriber. If it is not running, start it with: "
                "python -m livekit.agents start --dev examples/room_transcriber.py"
            )

    async def _offer_room(self) -> bool:
        """Replace any offer that has had its time. Return whether a worker has taken the room."""
        service = self._livekit.agent_dispatch
        for offer in await service.list_dispatch(self._room):
            if offer.agent_name == self._agent:
                taken = bool(offer.state.jobs)
                age_s = time.monotonic() - self._offered_at.setdefault(offer.id, time.monotonic())
                if age_s < (JOIN_TIMEOUT_S if taken else OFFER_TIMEOUT_S):
                    return taken
                await service.delete_dispatch(offer.id, self._room)
        request = api.CreateAgentDispatchRequest(agent_name=self._agent, room=self._room)
        self._offered_at = {(await service.create_dispatch(request)).id: time.monotonic()}
        return False


DISPATCHER = web.AppKey("dispatcher", Dispatcher)


def make_app(room: str, secret: str, agent: str = TRANSCRIBER) -> web.Application:
    """Any web page and any local user can reach loopback, so a POST takes the link's secret."""

    async def connect(app: web.Application) -> AsyncIterator[None]:
        async with api.LiveKitAPI() as livekit:
            app[DISPATCHER] = Dispatcher(livekit, room, agent)
            yield

    def check_link(request: web.Request) -> None:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if not secrets.compare_digest(given, f"Bearer {secret}".encode()):
            raise web.HTTPForbidden(
                text="This link is old or cut short. Open the whole link that the command printed."
            )

    async def send_file(request: web.Request) -> web.FileResponse:
        kind = "text/html" if request.path == "/" else "text/javascript"
        return web.FileResponse(FILES[request.path], headers={"Content-Type": kind})

    async def send_token(request: web.Request) -> web.Response:
        check_link(request)
        name = " ".join((await request.read()).decode(errors="replace").split())
        if not 0 < len(name) <= MAX_NAME_CHARS:
            raise web.HTTPBadRequest(text=f"Give a name of 1 to {MAX_NAME_CHARS} characters.")
        return web.json_response(
            {"url": os.environ["LIVEKIT_URL"], "token": mint(room, name, agent)}
        )

    async def send_status(request: web.Request) -> web.Response:
        check_link(request)
        try:
            return web.json_response({"problem": await request.app[DISPATCHER].check()})
        except (api.TwirpError, aiohttp.ClientError, TimeoutError) as error:
            raise web.HTTPBadGateway(text=explain(error)) from None

    app = web.Application()
    app.cleanup_ctx.append(connect)
    app.add_routes([web.post("/token", send_token), web.post("/status", send_status)])
    app.add_routes(web.get(path, send_file) for path in FILES)
    return app


def explain(error: Exception) -> str:
    """LiveKit's own message is never passed on, because it can quote a token."""
    if getattr(error, "status", None) == 401:
        return (
            "LiveKit refuses the key. Set LIVEKIT_API_KEY and LIVEKIT_API_SECRET to its own, "
            "and run the command again."
        )
    return (
        f"LiveKit is not answering at {os.environ['LIVEKIT_URL']}. Start livekit-server, and this "
        "page will connect by itself."
    )


def mint(room: str, name: str, agent: str) -> str:
    """The first person to join makes the room, which then calls in the transcriber."""
    transcriber = api.RoomAgentDispatch(agent_name=agent)
    return (
        api.AccessToken()
        .with_identity(f"guest-{secrets.token_hex(4)}")
        .with_name(name)
        .with_grants(api.VideoGrants(room_join=True, room=room, can_publish_sources=["microphone"]))
        .with_room_config(api.RoomConfiguration(agents=[transcriber]))
        .with_ttl(timedelta(minutes=10))
        .to_jwt()
    )


def install_client() -> None:
    if CLIENT.exists():
        return
    version = json.loads((HERE / "package.json").read_text())["dependencies"]["livekit-client"]
    if not (npm := shutil.which("npm")):
        sys.exit(f"The page needs npm, to fetch livekit-client {version}: install Node.js.")
    if subprocess.run([npm, "install"], cwd=HERE, stdout=sys.stderr).returncode:
        sys.exit(f"npm could not fetch livekit-client {version}: check its registry and network.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--room", default=f"captions-{secrets.token_hex(4)}", help="default: new")
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    parser.add_argument("--agent", default=TRANSCRIBER, help="the worker that captions the room")
    arguments = parser.parse_args()
    needed = ("LIVEKIT_URL", "LIVEKIT_API_KEY", "LIVEKIT_API_SECRET")
    if missing := [name for name in needed if not os.environ.get(name)]:
        sys.exit(f"Set {', '.join(missing)}: see docs/captions.md.")
    install_client()
    try:
        listening = socket.create_server(("127.0.0.1", arguments.port))
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot use port {arguments.port}: {error}")
    secret = secrets.token_urlsafe()
    print(f"Open http://127.0.0.1:{listening.getsockname()[1]}/#{secret}", flush=True)
    web.run_app(make_app(arguments.room, secret, arguments.agent), sock=listening, print=None)


if __name__ == "__main__":
    main()
