"""How the server says no: a `Refusal` to a stream, and a `Rejection` to an HTTP request."""

from aiohttp import hdrs, web

from ..core.offline import ErrorDetail, ErrorReply
from ..core.protocol import Error, ErrorCode, ModelInfo

RETRY_AFTER_S = 10


class Refusal(Exception):
    """Ends one stream, and tells its client why."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        retry = code in ("at_capacity", "engine_failed")
        self.error = Error(code=code, message=message, retry=retry)


class Rejection(Exception):
    """Ends one transcription request, with an error in the shape that OpenAI's clients read."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self._status = status
        self._detail = ErrorDetail(
            message=message,
            type="server_error" if status >= 429 else "invalid_request_error",
            param=param,
            code=code,
        )

    def response(self) -> web.Response:
        headers = {hdrs.RETRY_AFTER: str(RETRY_AFTER_S)} if self._status in (429, 503) else None
        text = ErrorReply(error=self._detail).model_dump_json()
        return web.json_response(text=text, status=self._status, headers=headers)


def check_language(model: ModelInfo, language: str | None) -> None:
    primary = (language or "").replace("_", "-").partition("-")[0].lower()
    if primary and primary not in model.languages:
        raise Refusal(
            "unsupported",
            f"{model.name} does not know the language {language!r}: serve another model, "
            f"or use one of {', '.join(model.languages)}, or none",
        )
