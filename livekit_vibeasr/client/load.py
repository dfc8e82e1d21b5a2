"""Tells LiveKit how much more a worker can take, by asking the model server."""

import http.client
import logging
import time
import urllib.request

from livekit.agents import AgentServer

from ..core.protocol import HEALTH_PATH, Health
from .servers import Endpoint

logger = logging.getLogger(__name__)

_TIMEOUT_S = 1.0


class ServerLoad:
    """A `load_fnc` for an `AgentServer`: the model server's load, or the worker's share of jobs.

    LiveKit's own measures the worker's CPU, which says nothing of a GPU elsewhere, and which a
    model on the same machine keeps high.

    Args:
        url: The model server. By default `VIBEASR_URL`, as it is at each call.
        max_jobs: The worker is full with this many jobs, however idle the server is.
        outage_s: How long a server that is not ready adds no load. It then counts as full.
    """

    def __init__(self, url: str | None = None, *, max_jobs: int = 20, outage_s: float = 5.0):
        if max_jobs < 1:
            raise ValueError("max_jobs must be at least 1")
        Endpoint.resolve(url)
        self._url = url
        self._max_jobs = max_jobs
        self._outage_s = outage_s
        self._away_since: float | None = None
        # Like the plugin, this takes no proxy from the environment.
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def __call__(self, worker: AgentServer) -> float:
        """This blocks, and LiveKit calls it on a thread."""
        return min(1.0, max(self._ask(), len(worker.active_jobs) / self._max_jobs))

    def _ask(self) -> float:
        endpoint = Endpoint.resolve(self._url)
        try:
            with self._opener.open(str(endpoint.at(HEALTH_PATH)), timeout=_TIMEOUT_S) as reply:
                load = Health.model_validate_json(reply.read(1024)).load
        except (OSError, ValueError, http.client.HTTPException) as error:
            if self._away_since is None:
                self._away_since = time.monotonic()
                cause = type(error).__name__
                logger.warning("The model server at %s is not ready (%s)", endpoint, cause)
            return float(time.monotonic() - self._away_since >= self._outage_s)
        self._away_since = None
        return load
