"""One request to a LiveKit LLM: its retries, its reply, and what its failures mean."""

import asyncio
import contextlib
import inspect
import json
import re
import time
from email.utils import parsedate_to_datetime
from typing import Any

from livekit.agents import APIConnectOptions, APIError, APIStatusError, APITimeoutError
from livekit.agents.llm import LLM, ChatContext, LLMError

from ...client.retry import Backoff, RetryPolicy
from ...core.text import UNSPACED
from .prompt import Prompt

REPLY_TIMEOUT_S = 600.0
"""A model on a CPU can read for minutes before its first token."""

MAX_WAIT_S = 600.0
"""The most that we wait, between two answers, for a server that limits our rate."""

MAX_REPLY_CHARS = 200_000
"""Leaves room for thinking aloud, and ends a model's loop."""

Reply = dict[str, list[object]]

_RETRIES = RetryPolicy(first_pause_s=1.0, longest_pause_s=20.0, patience_s=10.0)
_NO_THINKING = {"extra_kwargs": {"reasoning_effort": "none"}}
_THINKING = re.compile(
    r"\A.*(?:</think(?:ing)?>|\[/THINK\])|(?:<think(?:ing)?>|\[THINK\]).*", re.DOTALL
)
"""Thinking that has ended, or that a cap on the reply cut off."""
_OBJECT = re.compile(r'\{\s*"')
_BETWEEN_OBJECTS = re.compile(r"(?:\W|json)*")
_PIECE = re.compile(rf"[{UNSPACED}]{{1,3}}|[^\W{UNSPACED}]+|[^\w\s]+")


class SendLess(Exception):
    """The request failed in a way that a shorter one may not. The message is for readers."""


class Asker:
    """Asks one LLM, and remembers what its server takes and how long it has kept us waiting."""

    def __init__(self, llm: LLM[Any]) -> None:
        self._llm = llm
        self._is_openai_like = "response_format" in inspect.signature(llm.chat).parameters
        self._takes_schema = self._is_openai_like
        self._options: dict[str, Any] = {}
        self._waited_s = 0.0

    async def ask(self, prompt: Prompt) -> Reply:
        """Return the lists of the reply. Raises `SendLess`, or whatever the plugin does."""
        try:
            text = await self._ask_with_schema(prompt)
        except APIStatusError as error:
            if error.status_code in (400, 413, 422):
                raise SendLess(reason_for(error)) from None
            raise
        if not text.strip() and self._is_openai_like and not self._options:
            # A model that thought until its cap has said nothing.
            with contextlib.suppress(APIStatusError):
                text = await self._ask_with_schema(prompt, **_NO_THINKING)
                self._options = _NO_THINKING
        return read_reply(text, prompt)

    async def _ask_with_schema(self, prompt: Prompt, **options: Any) -> str:
        options |= self._options
        if self._takes_schema:
            try:
                return await self._ask_patiently(prompt, response_format=prompt.schema, **options)
            except APIStatusError as error:
                if error.status_code not in (400, 422, 500, 501):
                    raise
        text = await self._ask_patiently(prompt, **options)
        self._takes_schema = False  # Only now is it clear that the schema was the trouble.
        return text

    async def _ask_patiently(self, prompt: Prompt, **options: Any) -> str:
        backoff = Backoff(_RETRIES)
        asked_s: dict[Exception, float | None] = {}

        def note_retry_after(event: LLMError) -> None:
            # By the time that the stream raises the error, the response has been cut from it.
            asked_s[event.error] = _retry_after_s(event.error)

        self._llm.on("error", note_retry_after)
        try:
            while True:
                try:
                    text = await self._ask_once(prompt, **options)
                except APIError as error:
                    wanted_s = asked_s.get(error) if error.retryable else None
                    pause_s = max(wanted_s, 1.0) if wanted_s else backoff.next_pause_s(error)
                    if self._waited_s + pause_s > MAX_WAIT_S:
                        raise
                    self._waited_s += pause_s
                    await asyncio.sleep(pause_s)
                else:
                    self._waited_s = 0.0
                    return text
        finally:
            self._llm.off("error", note_retry_after)

    async def _ask_once(self, prompt: Prompt, **options: Any) -> str:
        messages = ChatContext.empty()
        messages.add_message(role="system", content=prompt.rules)
        messages.add_message(role="user", content=prompt.data)
        connection = APIConnectOptions(max_retry=0, timeout=REPLY_TIMEOUT_S)
        text, num_read = "", 0
        async with (
            asyncio.timeout(REPLY_TIMEOUT_S),
            self._llm.chat(chat_ctx=messages, conn_options=connection, **options) as stream,
        ):
            async for chunk in stream:
                text += (chunk.delta and chunk.delta.content) or ""
                num_read = chunk.usage.prompt_tokens if chunk.usage else num_read
                if len(text) > MAX_REPLY_CHARS:
                    break
        if _was_cut(prompt, num_read):
            raise SendLess("the LLM's server read only part of what it was sent")
        return _THINKING.sub("", text)


def read_reply(text: str, prompt: Prompt) -> Reply:
    """Gather the reply from among any prose and code fences. It may come as several objects.

    Objects with nothing but punctuation between them are one answer, and their lists are joined.
    After prose, a list takes the place of an earlier one under its key, which was a draft.
    """
    keys = prompt.schema.model_fields
    begins_a_reply = re.compile(rf'\{{\s*"({"|".join(keys)})"\s*:')
    reply: Reply = {}
    answer: Reply = {}
    broken: set[str] = set()
    read_to = 0
    for start in (found.start() for found in _OBJECT.finditer(text)):
        if start < read_to:
            continue
        try:
            found, end = json.JSONDecoder(strict=False).raw_decode(text, start)
        except (ValueError, RecursionError):
            if begun := begins_a_reply.match(text, start):
                broken.add(begun[1])  # Only a later object can make up for it.
            continue
        # A last object with nothing in it is the form repeated, and not a change of mind.
        if any(key in found for key in keys) and (any(found.values()) or not reply):
            if not _BETWEEN_OBJECTS.fullmatch(text, read_to, start):
                answer = {}
            for key, value in found.items():
                known = answer.get(key, [])
                answer[key] = known + [each for each in as_list(value) if each not in known]
            reply |= answer
            broken -= found.keys()
            read_to = end
    if reply and not broken:
        return reply
    if broken and text.count("{") > text.count("}"):
        raise SendLess("the LLM's reply was cut off")
    raise SendLess("the LLM's reply was not in the form that it was asked for")


def as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value] if value else []


def reason_for(error: Exception) -> str:
    """Never the server's own message, which can repeat a key or the transcript."""
    if isinstance(error, SendLess):
        return str(error)
    if isinstance(error, APIStatusError):
        hints = {
            401: ": check the key",
            403: ": check the key",
            404: ": check the URL and the model's name",
            429: ": its rate limit or quota is used up",
        }
        return f"the LLM's server answered {error.status_code}{hints.get(error.status_code, '')}"
    if isinstance(error, TimeoutError | APITimeoutError):
        return "the LLM did not answer in time"
    if isinstance(error, APIError | OSError):
        return "the LLM's server could not be reached"
    return "the request to the LLM failed"


def _was_cut(prompt: Prompt, num_read: int) -> bool:
    """Ollama answers a prompt that is too long from its end alone, and only its count shows it.

    No tokenizer needs much less than a token for each word and mark. A count that stops at a power
    of two is the size of a context, or of the half of it that was kept.
    """
    if num_read < 500:  # No context is so small: the server does not count, or omits its cache.
        return False
    at_a_limit = any(2**power - 4 <= num_read <= 2**power for power in range(10, 21))
    return at_a_limit or num_read < 0.8 * len(_PIECE.findall(prompt.text))


def _retry_after_s(error: BaseException) -> float | None:
    """Plugins raise LiveKit's error while they handle their SDK's, which has the response."""
    headers = getattr(getattr(error.__context__, "response", None), "headers", {})
    value = headers.get("retry-after", "")
    with contextlib.suppress(ValueError):
        if re.fullmatch(r"[\d.]+", value):
            return float(value)
        return float(parsedate_to_datetime(value).timestamp() - time.time())
    return None
