"""The limit on one connection's messages."""

from ..core.audio import to_seconds
from ..core.protocol import MAX_MESSAGE_BURST, MESSAGES_PER_S, SAMPLES_PER_MESSAGE
from .refusal import Refusal


class MessageRate:
    """A token bucket that both time and audio fill."""

    def __init__(self, now_s: float) -> None:
        self._allowance = float(MAX_MESSAGE_BURST)
        self._counted_s = now_s

    def earn(self, num_samples: int) -> None:
        self._allowance += num_samples / SAMPLES_PER_MESSAGE

    def spend(self, now_s: float) -> None:
        earned = (now_s - self._counted_s) * MESSAGES_PER_S
        self._allowance = min(self._allowance + earned, MAX_MESSAGE_BURST) - 1
        self._counted_s = now_s
        if self._allowance < 0:
            raise Refusal(
                "too_fast",
                f"send at most {MESSAGES_PER_S} messages a second, and one more for each "
                f"{to_seconds(SAMPLES_PER_MESSAGE) * 1000:.0f} ms of audio",
            )
