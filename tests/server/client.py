"""A bare client of the documented protocol, and of the server's other routes."""

import contextlib

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from livekit_vibeasr.core import protocol
from livekit_vibeasr.core.protocol import Audio, Open


class Client:
    def __init__(self, socket):
        self.socket = socket

    async def send(self, *messages):
        for message in messages:
            if isinstance(message, Audio):
                message = message.pack()
            if isinstance(message, bytes):
                await self.socket.send_bytes(message)
            else:
                text = message if isinstance(message, str) else message.model_dump_json()
                await self.socket.send_str(text)

    async def receive(self, *skipped):
        while True:
            message = protocol.server_messages.validate_json(await self.socket.receive_str())
            if getattr(message, "kind", message.type) not in skipped:
                return message


@contextlib.asynccontextmanager
async def connected(server, opening=None, **options):
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(server.url + protocol.STREAM_PATH, **options) as socket,
    ):
        client = Client(socket)
        await client.send(opening or Open())
        client.first = await client.receive()
        yield client


async def get(url, path, **options):
    """Return the status and the text."""
    async with aiohttp.request("GET", url.replace("ws", "http", 1) + path, **options) as reply:
        return reply.status, await reply.text()


async def probes(url):
    """Return the statuses of readiness and liveness."""
    return [(await get(url, path))[0] for path in ("/health", "/live")]


async def scrape(url, **options):
    """Return each metric by its name without the prefix, followed by any label's value."""
    _, text = await get(url, "/metrics", **options)
    return {
        " ".join([sample.name.removeprefix("vibeasr_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
