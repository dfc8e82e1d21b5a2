"""A party game: "Nova, deal me a card" sends a card that only the asker sees.

The card never enters the LLM's history, which everyone shares, so nobody can talk it out of the
agent. Set VIBEASR_URL, VIBEASR_LLM_URL and VIBEASR_LLM_MODEL, then:

    python examples/private_replies.py start
"""

import os
import secrets
from typing import Any

from livekit.agents import (
    Agent,
    AgentServer,
    AgentSession,
    JobContext,
    RunContext,
    cli,
    function_tool,
)
from livekit.agents.voice.room_io import RoomOptions

import livekit_vibeasr as vibeasr
from livekit_vibeasr import openai_llm

CARDS = ("villager", "seer", "werewolf")

server = AgentServer(host="127.0.0.1")


class Dealer(Agent):
    def __init__(self, conversation: vibeasr.Conversation) -> None:
        super().__init__(instructions="You are Nova, who deals the cards in a party game.")
        self._conversation = conversation

    @function_tool
    async def deal_card(self, context: RunContext[Any]) -> str:
        """Send the person who is asking their secret card."""
        speaker = self._conversation.speaker_of(context)
        card = self._conversation.state_of(speaker).setdefault("card", secrets.choice(CARDS))
        await self._conversation.send_text(speaker, f"You are the {card}.")
        return "Their card is in their chat."


@server.rtc_session(agent_name="dealer")
async def entrypoint(ctx: JobContext) -> None:
    conversation = vibeasr.Conversation(vibeasr.RoomListener(), floor=vibeasr.Addressed("Nova"))
    session = AgentSession[None](
        stt=conversation.stt,
        llm=openai_llm(os.environ["VIBEASR_LLM_URL"], os.environ["VIBEASR_LLM_MODEL"]),
        turn_handling=vibeasr.turn_handling(),
    )
    in_text = RoomOptions(audio_output=False)
    await conversation.start(session, Dealer(conversation), room_options=in_text, record=False)


if __name__ == "__main__":
    cli.run_app(server)
