"""Asks a policy's LLM whether an unclear turn was spoken to the agent."""

import asyncio
import logging
from typing import Any

from livekit.agents import APIConnectOptions, APIStatusError
from livekit.agents.llm import LLM, ChatContext

from ..core.text import word_keys
from .floor.policy import Decision

logger = logging.getLogger(__name__)

_TIMEOUT_S = 3.0


class AddresseeJudge:
    """Gives the LLM 3 s for a verdict, which a thinking model meets only with thinking off."""

    def __init__(self, llm: LLM[Any]) -> None:
        self._llm = llm
        # Only Chat Completions has this option. Other plugins, and Responses, would fail on it.
        self._sets_effort = any(
            each.__module__ == "livekit.plugins.openai.llm" for each in type(llm).__mro__
        )

    async def decide(self, question: ChatContext) -> Decision:
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                reply = await self._ask_without_thinking(question)
        except Exception as error:  # Only its type is logged, as its message may quote the turn.
            logger.warning("The floor's LLM gave no verdict: %s", type(error).__name__)
            return Decision("listen", "unclear, and the LLM gave no verdict")
        if word_keys(reply.rpartition("</think>")[2])[:1] == ["yes"]:
            return Decision("answer", "the LLM says it was spoken to the agent")
        return Decision("listen", "the LLM does not say it was spoken to the agent")

    async def _ask_without_thinking(self, question: ChatContext) -> str:
        if self._sets_effort:
            try:
                return await self._ask(question, extra_kwargs={"reasoning_effort": "none"})
            except APIStatusError as error:
                # Some servers refuse the option for a model that never thinks.
                if error.status_code not in (400, 422):
                    raise
        reply = await self._ask(question)
        self._sets_effort = False
        return reply

    async def _ask(self, question: ChatContext, **options: Any) -> str:
        once = APIConnectOptions(max_retry=0, timeout=_TIMEOUT_S)
        reply = await self._llm.chat(chat_ctx=question, conn_options=once, **options).collect()
        return reply.text
