"""A real S3 server on loopback: SeaweedFS's `weed`, behind a relay that can be cut."""

import contextlib
import json
import socket
import socketserver
import subprocess
import threading
import time

from obstore.store import S3Store

from .serving import free_port

BUCKET = "minutes"
ACCESS_KEY, SECRET_KEY = "access-key-for-tests", "secret-key-for-tests"


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to a port. While it `is_down`, it drops them."""

    daemon_threads = True
    is_down = False

    def __init__(self, port):
        self.target = "127.0.0.1", port
        super().__init__(("127.0.0.1", 0), None)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    @property
    def environment(self):
        return environment(self.server_address[1])

    def server_close(self):
        self.shutdown()
        super().server_close()

    def finish_request(self, client, _):
        with socket.create_connection(self.target) as server:
            threading.Thread(target=self._pass, args=(server, client), daemon=True).start()
            self._pass(client, server)

    def _pass(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while (data := source.recv(65536)) and not self.is_down:
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def environment(port):
    """With no keys a client would ask a cloud's metadata service, so every test has some."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": "us-east-1",
    }


@contextlib.contextmanager
def run_s3_server(directory):
    """Yield the port of a server that has `BUCKET`."""
    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    actions = [f"{action}:{BUCKET}" for action in ("Read", "Write", "List")]
    identity = {"name": "test", "credentials": keys, "actions": actions}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    services = "master", "volume", "filer", "s3"
    ports = {f"{each}.port{kind}": free_port() for each in services for kind in ("", ".grpc")}
    command = [
        *("weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={directory}"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=32"),
        *("-volume.minFreeSpace=0", "-s3.port.iceberg=0", f"-s3.config={directory}/s3.json"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with (
        (directory / "log").open("w") as log,
        subprocess.Popen(command, cwd=directory, stdout=log, stderr=log) as process,
    ):
        try:
            _wait_until_up(process, ports["s3.port"], directory / "log")
            master = f"-master=127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"
            filer = f"-filer=127.0.0.1:{ports['filer.port']}.{ports['filer.port.grpc']}"
            subprocess.run(
                ["weed", "shell", master, filer],
                input=f"s3.bucket.create -name {BUCKET}\n".encode(),
                capture_output=True,
                check=True,
                cwd=directory,
                timeout=60,
            )
            _wait_until_writable(ports["s3.port"])
            yield ports["s3.port"]
        finally:
            process.kill()


def client_of(port):
    settings = {name.lower(): value for name, value in environment(port).items()}
    return S3Store(BUCKET, client_options={"allow_http": True}, **settings)


def _wait_until_writable(port):
    """The first write makes one volume. The second waits about 20 s while the rest are made."""
    client = client_of(port)
    for data in (b"1", b"2"):
        client.put("first", data)
    client.delete("first")


def _wait_until_up(process, port, log):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise RuntimeError(f"weed did not start:\n{log.read_text()}")
