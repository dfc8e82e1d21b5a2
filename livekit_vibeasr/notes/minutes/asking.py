"""One request to a LiveKit LLM, and what its failures mean."""

import asyncio
import inspect
from typing import Any

from livekit.agents import APIConnectOptions, APIError, APIStatusError, APITimeoutError
from livekit.agents.llm import LLM, ChatContext

from .prompt import Reply, UnreadableReply, read_reply

REPLY_TIMEOUT_S = 600.0
"""A model on a CPU can read for minutes before its first token."""

MAX_REPLY_CHARS = 32_000


class Asker:
    """Asks in plain words, which every server takes, until a model shows that it needs a schema."""

    def __init__(self, llm: LLM[Any]) -> None:
        self._llm = llm
        self._may_try_schema = "response_format" in inspect.signature(llm.chat).parameters
        self._options: dict[str, Any] = {}

    async def ask(self, messages: ChatContext) -> dict[str, list[object]]:
        try:
            return await self._ask(messages, self._options)
        except UnreadableReply:
            if not self._may_try_schema:
                raise
        self._may_try_schema = False
        self._options = {"response_format": Reply}
        try:
            return await self._ask(messages, self._options)
        except APIError:
            self._options = {}
            raise UnreadableReply from None

    async def _ask(self, messages: ChatContext, options: dict[str, Any]) -> dict[str, list[object]]:
        connection = APIConnectOptions(max_retry=2, timeout=REPLY_TIMEOUT_S)
        reply = ""
        async with (
            asyncio.timeout(REPLY_TIMEOUT_S),
            self._llm.chat(chat_ctx=messages, conn_options=connection, **options) as stream,
        ):
            async for chunk in stream:
                reply += (chunk.delta and chunk.delta.content) or ""
                if len(reply) > MAX_REPLY_CHARS:  # A model in a loop.
                    break
        return read_reply(reply)


def may_be_too_long(error: Exception) -> bool:
    refused = isinstance(error, APIStatusError) and error.status_code in (400, 413, 422)
    return refused or isinstance(error, UnreadableReply)


def reason_for(error: Exception) -> str:
    """Never the server's own message, which can repeat a key or the transcript."""
    if isinstance(error, UnreadableReply):
        return "the LLM's reply was not the JSON it was asked for"
    if isinstance(error.__cause__, APIStatusError):  # The last of several attempts.
        error = error.__cause__
    if isinstance(error, APIStatusError):
        hints = {
            400: ", as it does when a model's context is under 8,192 tokens",
            401: ": check the key",
            403: ": check the key",
            404: ": check the URL and the model's name",
        }
        return f"the LLM's server answered {error.status_code}{hints.get(error.status_code, '')}"
    if isinstance(error, TimeoutError | APITimeoutError):
        return "the LLM did not answer in time"
    return f"the request to the LLM failed ({type(error).__name__})"
