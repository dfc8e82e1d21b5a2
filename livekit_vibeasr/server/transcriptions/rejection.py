"""Errors in the shape that OpenAI's clients read."""

from aiohttp import hdrs, web

from ...core.offline import ErrorReply, Problem

RETRY_AFTER_S = 10


class Rejection(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self._status = status
        self._problem = Problem(
            message=message,
            type="server_error" if status >= 429 else "invalid_request_error",
            param=param,
            code=code,
        )

    def response(self) -> web.Response:
        headers = {hdrs.RETRY_AFTER: str(RETRY_AFTER_S)} if self._status in (429, 503) else None
        text = ErrorReply(error=self._problem).model_dump_json()
        return web.json_response(text=text, status=self._status, headers=headers)
