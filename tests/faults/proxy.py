"""A TCP proxy on loopback that cuts connections, or stops carrying them."""

import asyncio
import contextlib
import math
import socket

from yarl import URL


class Proxy:
    """Use with `async with`.

    Attributes:
        target: The URL of the server that new connections go to.
        budgets: For each connection, how many bytes get through upstream and downstream before
            it is cut. Connections beyond the last pair are left alone.
    """

    def __init__(self, target, budgets=()):
        self.target = target
        self.budgets = iter(budgets)
        self.cuts = 0
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._tasks = set()

    def freeze(self):
        """The open connections stay open and carry nothing more. New ones work."""
        self._flowing.clear()
        self._flowing = asyncio.Event()
        self._flowing.set()

    async def __aenter__(self):
        listening = socket.create_server(("127.0.0.1", 0))
        # Loopback's huge packets would make the sender's buffer larger than on a real network.
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1000)
        listening.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16_384)
        self._server = await asyncio.start_server(self._accept, sock=listening, limit=4096)
        self.url = f"ws://127.0.0.1:{listening.getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _accept(self, reader, writer):
        self._tasks.add(task := asyncio.create_task(self._carry(reader, writer)))
        task.add_done_callback(self._tasks.discard)

    async def _carry(self, from_client, to_client):
        up, down = next(self.budgets, (math.inf, math.inf))
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            stack.callback(to_client.transport.abort)
            port = URL(self.target).port
            from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
            stack.callback(to_server.transport.abort)
            pumps = [
                asyncio.create_task(self._pump(*ends, self._flowing))
                for ends in ((from_client, to_server, up), (from_server, to_client, down))
            ]
            for pump in pumps:
                stack.callback(pump.cancel)
            done, _ = await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
            self.cuts += any(pump.result() for pump in done)

    async def _pump(self, reader, writer, budget, flowing):
        """Return whether the budget ran out."""
        with contextlib.suppress(OSError):
            while data := await reader.read(min(budget, 65_536)):
                await flowing.wait()
                writer.write(data)
                await writer.drain()
                if not (budget := budget - len(data)):
                    return True
        return False
