"""Holds the server's port while its models load, which can take many minutes."""

import contextlib
import socket
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from ..core.protocol import LIVE_PATH, Health


@contextlib.contextmanager
def answering_probes(host: str, port: int) -> Iterator[None]:
    """Answer 200 for liveness and 503 for all else, also on connections that outlast the block.

    Raises:
        OSError: The address cannot be used.
    """
    with ThreadingTCPServer((host, port), _Loading, bind_and_activate=False) as server:
        server.socket.close()
        server.socket, server.daemon_threads = _listen(host, port), True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host or None, port, flags=socket.AI_PASSIVE)[0]
        return socket.create_server(address, family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise OSError(
            f"cannot listen on {host}:{port} ({cause}): choose another --port or --host"
        ) from error


class _Loading(BaseHTTPRequestHandler):
    """Answers every request with the status "loading"."""

    timeout = 5.0

    def handle(self) -> None:
        # A load balancer's check may reset the connection as soon as it has the status.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        body = Health(status="loading").model_dump_json().encode()
        self.send_response(200 if self.path == LIVE_PATH else 503)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_POST = do_GET

    def log_message(self, format: str, *args: object) -> None:
        """Do not log probes, which come every few seconds."""
