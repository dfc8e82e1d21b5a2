"""When to try a model server or a receiver of minutes again, and when to give up.

`STT.stream()` does not come here: LiveKit retries a stream by its `conn_options`.
"""

import math
import random
import time
from dataclasses import dataclass

from livekit.agents import APIError, APIStatusError

from .socket import ConnectionLost

REFUSED_PAUSE_S = 10.0
MAX_QUEUED_S = 3600.0
"""How long to keep asking a server whose queue is full of other meetings."""
FIRST_CONTACT_RETRIES = 5


@dataclass
class RetryPolicy:
    """The pause doubles after each failure, from `first_pause_s` up to `longest_pause_s`.

    Attributes:
        patience_s: How long failures may go on with no work done. If it is infinite, even a
            refusal such as a wrong key is tried again, since an operator can mend that.
        must_be_running: A server that has never answered is an error at once.
    """

    first_pause_s: float
    longest_pause_s: float
    patience_s: float
    must_be_running: bool = False


LIVE = RetryPolicy(0.1, 2.0, math.inf)
PLAYBACK = RetryPolicy(0.1, 2.0, 60.0, must_be_running=True)
FINAL_PASS = RetryPolicy(1.0, 15.0, 30.0)
"""Rides out a server's restart, which takes about half a minute."""
DELIVERY = RetryPolicy(2.0, 16.0, 20.0)
"""Minutes that a receiver has not taken by then stay owed, and are tried `ONCE` in each pass."""
ONCE = RetryPolicy(0.0, 0.0, 0.0)


class Backoff:
    """Counts the failures since the server last did some work. Connecting alone is no work."""

    def __init__(self, policy: RetryPolicy) -> None:
        self.failures = 0
        self._policy = policy
        self._failing_since = 0.0
        self._was_queued = False
        self._away_since = 0.0

    def reset(self) -> None:
        self.failures = 0

    def next_pause_s(self, error: APIError, *, reached: bool = True) -> float:
        """Return the pause before the next attempt, or raise `error` if there is to be none.

        Args:
            reached: Whether the server has ever accepted this client.
        """
        policy = self._policy
        if not self.failures:
            self._failing_since = time.monotonic()
        if not self.failures or self._was_queued:
            # A server with a full queue is running, so an outage is timed from after its answer.
            self._away_since = time.monotonic()
        self._was_queued = _is_queued(error)
        if not self._is_worth_another(error, reached):
            raise error
        pause_s = min(policy.first_pause_s * 2 ** min(self.failures, 16), policy.longest_pause_s)
        self.failures += 1
        # Jitter keeps the tracks that lost a server together from all returning together.
        return random.uniform(0.5, 1.0) * float(pause_s if error.retryable else REFUSED_PAUSE_S)

    def _is_worth_another(self, error: APIError, reached: bool) -> bool:
        if self._policy.must_be_running and not reached:
            return isinstance(error, ConnectionLost) and self.failures < FIRST_CONTACT_RETRIES
        if self._policy.patience_s == math.inf:
            return True
        if _is_queued(error):
            return error.retryable and time.monotonic() - self._failing_since < MAX_QUEUED_S
        return error.retryable and time.monotonic() - self._away_since < self._policy.patience_s


def _is_queued(error: APIError) -> bool:
    return isinstance(error, APIStatusError) and error.status_code == 429
