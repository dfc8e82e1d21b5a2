"""Runs the worker in the module `WORKER` as it is, but with a VAD that takes tones for speech.

While a meeting's folder has a file named after it with ".full" added, its disk is full.
"""

import errno
import importlib
import os
from pathlib import Path
from unittest import mock

from livekit.agents import cli

from livekit_vibeasr import NoteTakerServer
from tests.support.tones import LoudnessVAD


def open_on_filling_disk(path, *args, **options):
    file = open(path, *args, **options)  # noqa: SIM115
    folder = Path(path).parents[Path(path).suffix == ".flac"]
    write = file.write

    def fill(data):
        if os.path.exists(f"{folder}.full"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(data)

    file.write = fill
    return file


mock.patch("livekit_vibeasr.stt.plugin.DefaultVAD", LoudnessVAD).start()
mock.patch("livekit_vibeasr.notes.recording.takes.open", open_on_filling_disk, create=True).start()
server = importlib.import_module(os.environ["WORKER"]).server

if __name__ == "__main__":
    os.chdir(os.environ["WORKER_CWD"])
    server._port = 0
    if not isinstance(server, NoteTakerServer):  # LiveKit's default load is that of this machine.
        server.update_options(load_threshold=float("inf"), initialize_process_timeout=60)
    if timeout_s := os.environ.get("SESSION_END_TIMEOUT_S"):
        server.update_options(session_end_timeout=float(timeout_s))
    mock.patch("livekit_vibeasr.notes.dispatch.server.PENDING_EVERY_S", 3.0).start()
    cli.run_app(server)
