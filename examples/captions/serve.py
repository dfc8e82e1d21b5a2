"""Serves the captions page on loopback, and mints its LiveKit tokens.

It reads LIVEKIT_URL, LIVEKIT_API_KEY and LIVEKIT_API_SECRET.
"""

import argparse
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

from aiohttp import web
from livekit import api

HERE = Path(__file__).resolve().parent
CLIENT = HERE / "node_modules/livekit-client/dist/livekit-client.esm.mjs"
FILES = {"/": HERE / "index.html", "/captions.js": HERE / "captions.js", "/livekit.js": CLIENT}
MAX_NAME_CHARS = 80


def make_app(room: str, secret: str) -> web.Application:
    """Any web page and any local user can reach loopback, so a token takes the link's secret."""

    async def send_file(request: web.Request) -> web.FileResponse:
        kind = "text/html" if request.path == "/" else "text/javascript"
        return web.FileResponse(FILES[request.path], headers={"Content-Type": kind})

    async def send_token(request: web.Request) -> web.Response:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if not secrets.compare_digest(given, f"Bearer {secret}".encode()):
            raise web.HTTPForbidden(text="Open the whole link that serve.py printed.")
        name = " ".join((await request.read()).decode(errors="replace").split())
        if not 0 < len(name) <= MAX_NAME_CHARS:
            raise web.HTTPBadRequest(text=f"Give a name of 1 to {MAX_NAME_CHARS} characters.")
        return web.json_response({"url": os.environ["LIVEKIT_URL"], "token": mint(room, name)})

    app = web.Application()
    app.add_routes([web.post("/token", send_token), *(web.get(path, send_file) for path in FILES)])
    return app


def mint(room: str, name: str) -> str:
    """The first person to join makes the room, which then calls in the transcriber."""
    transcriber = api.RoomAgentDispatch(agent_name="transcriber")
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
        sys.exit(f"npm could not fetch livekit-client {version}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--room", default=f"captions-{secrets.token_hex(4)}", help="default: new")
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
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
    web.run_app(make_app(arguments.room, secret), sock=listening, print=None)


if __name__ == "__main__":
    main()
