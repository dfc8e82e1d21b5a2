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
    """Holds the model to a schema, where the plugin and the server both can."""

    def __init__(self, llm: LLM[Any]) -> None:
        self._llm = llm
        self._takes_schema = "response_format" in inspect.signature(llm.chat).parameters

    async def ask(self, messages: ChatContext) -> dict[str, list[object]]:
        if self._takes_schema:
            try:
                return read_reply(await self._ask(messages, response_format=Reply))
            except APIError as error:
                if _status(error) not in (400, 422, 500, 501):
                    raise
        reply = await self._ask(messages)
        self._takes_schema = False  # Only now is it clear that the schema was the trouble.
        return read_reply(reply)

    async def _ask(self, messages: ChatContext, **options: Any) -> str:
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
        return reply


def may_be_too_long(error: Exception) -> bool:
    return _status(error) in (400, 413, 422) or isinstance(error, UnreadableReply)


def reason_for(error: Exception) -> str:
    """Never the server's own message, which can repeat a key or the transcript."""
    if isinstance(error, UnreadableReply):
        return "the LLM's reply was not the JSON it was asked for"
    if status := _status(error):
        hints = {
            400: ", as it does when a model's context is under 8,192 tokens",
            401: ": check the key",
            403: ": check the key",
            404: ": check the URL and the model's name",
        }
        return f"the LLM's server answered {status}{hints.get(status, '')}"
    if isinstance(error, TimeoutError | APITimeoutError):
        return "the LLM did not answer in time"
    return f"the request to the LLM failed ({type(error).__name__})"


def _status(error: Exception) -> int | None:
    """After several attempts, LiveKit raises a connection error caused by the last."""
    last = error if isinstance(error, APIStatusError) else error.__cause__
    return last.status_code if isinstance(last, APIStatusError) else None
