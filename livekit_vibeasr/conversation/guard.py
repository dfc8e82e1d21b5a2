"""Stands between each agent and its LLM: bounds the request, and owns up to a reply that fails."""

import asyncio
import inspect
import logging
import sys
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Callable
from functools import partial
from typing import Any

from livekit.agents import Agent, AgentSession, APIError, ModelSettings, StopResponse, llm
from livekit.agents.voice import io

from .memory.consent import SEARCH_TOOL

logger = logging.getLogger(__name__)

REPLY_TIMEOUT_S = 30.0
"""The longest wait for the next piece of a reply, unless the session allows a request more."""

_END = object()

_APOLOGIES = {
    "de": "Entschuldigung, etwas ist schiefgegangen, und ich konnte nicht antworten.",
    "en": "Sorry, something went wrong, and I could not answer.",
    "es": "Lo siento, algo ha fallado y no he podido responder.",
    "fr": "Désolé, un problème est survenu et je n'ai pas pu répondre.",
    "it": "Mi dispiace, qualcosa è andato storto e non ho potuto rispondere.",
    "ja": "すみません、問題が起きてお答えできませんでした。",
    "ko": "죄송합니다. 문제가 생겨서 답변하지 못했습니다.",
    "pt": "Desculpe, algo falhou e não consegui responder.",
    "ru": "Извините, произошла ошибка, и ответить не получилось.",
    "zh": "抱歉，出了点问题，我没能回答。",
}


def apology_in(language: str | None) -> str:
    """Return what the agent says in place of a failed reply, in English if need be."""
    return _APOLOGIES.get((language or "")[:2].lower(), _APOLOGIES["en"])


class EmptyReplyError(Exception):
    """The LLM answered a person with neither words nor a tool call."""


class LLMGuard:
    """Wraps the `llm_node` of every agent that the session runs, including one of the agent's own.

    Args:
        fit: Makes a request fit its budget, in place.
        apology: Said in place of a reply that fails, or after the part of it that came.
    """

    def __init__(
        self,
        session: AgentSession[Any],
        fit: Callable[[llm.ChatContext, list[llm.Tool]], None],
        apology: str,
    ) -> None:
        self._session = session
        self._fit = fit
        self._apology = apology
        self._guarded = weakref.WeakKeyDictionary[Agent, object]()
        """Each agent's `llm_node`, if that was set on the instance and not on its class."""
        # LiveKit would close the session after four failures in a row of its LLM or its TTS.
        # Those of a summary or of a floor policy on the same LLM count too.
        session.conn_options.max_unrecoverable_errors = sys.maxsize
        session.on("speech_created", self._on_speech)

    def close(self) -> None:
        """Give the agents their nodes back, so that they can serve another session."""
        self._session.off("speech_created", self._on_speech)
        for agent, own_node in self._guarded.items():
            del vars(agent)["llm_node"]
            if own_node:
                vars(agent)["llm_node"] = own_node
        self._guarded.clear()

    def _on_speech(self) -> None:
        """The event comes before the reply's task starts, so also before a greeting's request."""
        if (agent := self._session.current_agent) not in self._guarded:
            self._guarded[agent] = vars(agent).get("llm_node")
            is_stock = getattr(agent.llm_node, "__func__", None) is Agent.llm_node
            vars(agent)["llm_node"] = partial(self._generate, agent.llm_node, is_stock)

    @property
    def _timeout_s(self) -> float:
        return max(REPLY_TIMEOUT_S, self._session.conn_options.llm_conn_options.timeout)

    async def _generate(
        self,
        node: io.LLMNode,
        is_stock: bool,
        context: llm.ChatContext,
        tools: list[llm.Tool],
        settings: ModelSettings,
    ) -> Any:
        """A node may be a generator or a coroutine, and may give a whole text or nothing.

        A coroutine runs before this returns, since only then does the session obey its changes to
        `tools`.
        """
        try:
            self._fit(context, tools)
            result: Any = node(context, tools, settings)
            if inspect.isawaitable(result):
                async with asyncio.timeout(self._timeout_s):
                    result = await result
        except StopResponse:
            raise
        except Exception as error:
            _log(error)
            return self._apology
        if not isinstance(result, AsyncIterable):
            return result
        # An agent's own node may choose silence.
        return self._relay(aiter(result), is_stock and _needs_answer(context))

    async def _relay(self, chunks: AsyncIterator[Any], needs_answer: bool) -> AsyncIterator[Any]:
        clock = asyncio.get_running_loop().time
        deadline, answered = clock() + self._timeout_s, False
        try:
            while True:
                async with asyncio.timeout_at(deadline):
                    if (chunk := await anext(chunks, _END)) is _END:
                        break
                yield chunk
                if _has_content(chunk):
                    deadline, answered = clock() + self._timeout_s, True
            if needs_answer and not answered:
                raise EmptyReplyError
        except StopResponse:
            raise
        except Exception as error:
            _log(error)
            yield f" {self._apology}" if answered else self._apology
        finally:
            if hasattr(chunks, "aclose"):
                await chunks.aclose()


def _has_content(chunk: object) -> bool:
    if isinstance(chunk, llm.ChatChunk) and chunk.delta:
        return bool(chunk.delta.tool_calls) or _has_content(chunk.delta.content)
    return isinstance(chunk, str) and bool(chunk.strip())


def _needs_answer(context: llm.ChatContext) -> bool:
    """Silence is a fair reply to an instruction, and to a tool that has done what was asked."""
    for item in reversed(context.items):
        if item.type == "function_call_output":
            return item.is_error or item.name == SEARCH_TOOL
        # A hook that looks something up puts it after the request, as the assistant's message.
        if item.type == "message" and item.role != "assistant":
            return item.role == "user"
    return False


def _log(error: Exception) -> None:
    """A server's message may quote the prompt, so only a fault in the program is logged whole."""
    expected = isinstance(error, APIError | TimeoutError | EmptyReplyError)
    cause = error.__cause__ if isinstance(error.__cause__, APIError) else error
    status = f" {cause.status_code}" if hasattr(cause, "status_code") else ""
    logger.error(
        "A reply failed: %s%s", type(cause).__name__, status, exc_info=None if expected else error
    )
