"""Runs the worker in the module `WORKER` as it is, but with a VAD that takes tones for speech."""

import asyncio
import importlib
import logging
import os
from unittest import mock

from tests.support.tones import LoudnessVAD

mock.patch("livekit_vibeasr.stt.plugin.DefaultVAD", LoudnessVAD).start()
server = importlib.import_module(os.environ["WORKER"]).server

if __name__ == "__main__":
    os.chdir(os.environ["WORKER_CWD"])
    logging.basicConfig(level=logging.INFO)
    server.update_options(num_idle_processes=0, load_threshold=float("inf"))
    server._port = 0
    if timeout_s := os.environ.get("SESSION_END_TIMEOUT_S"):
        server._session_end_timeout = float(timeout_s)
    asyncio.run(server.run())
