"""Runs once in a worker's fork server, from which every job's process is copied.

A job then starts without importing anything, so that many can start at once. And neither it nor
the fork server dies of the SIGTERM that systemd sends to all of a service's processes: the worker
gets that too, and ends its jobs when they are done.
"""

import signal

from ..minutes import endpoint  # noqa: F401
from . import server  # noqa: F401

signal.signal(signal.SIGTERM, signal.SIG_IGN)
