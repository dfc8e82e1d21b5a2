"""The reasons for which the server ends a stream."""

from ..core.protocol import Error, ErrorCode


class Refusal(Exception):
    """Ends one stream, and tells its client why."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        retry = code in ("at_capacity", "engine_failed")
        self.error = Error(code=code, message=message, retry=retry)
