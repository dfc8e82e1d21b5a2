"""A classroom: the teacher is always answered, and a pupil only with a hand up.

A front end raises a hand by setting the participant attribute `hand` to "up". The teacher's token
has the identity "teacher". Set VIBEASR_URL, VIBEASR_LLM_URL and VIBEASR_LLM_MODEL, then:

    python examples/custom_policy.py start
"""

import logging
import os

from livekit.agents import Agent, AgentServer, AgentSession, JobContext, cli
from livekit.agents.voice.room_io import RoomOptions

import livekit_vibeasr as vibeasr
from livekit_vibeasr import openai_llm

logger = logging.getLogger("classroom")
server = AgentServer(host="127.0.0.1")


class HandsUp(vibeasr.FloorPolicy):
    def decide(self, turn: vibeasr.Turn, scene: vibeasr.Scene) -> vibeasr.Decision:
        if turn.speaker.identity == "teacher":
            return vibeasr.Decision("interrupt", "the teacher")
        if turn.speaker.attributes.get("hand") == "up":
            return vibeasr.Decision("answer", "a raised hand")
        return vibeasr.Decision("listen", "no hand up")


@server.rtc_session(agent_name="classroom")
async def entrypoint(ctx: JobContext) -> None:
    conversation = vibeasr.Conversation(vibeasr.RoomListener(), floor=HandsUp())
    conversation.on("decision", lambda ruling: logger.info("%s", ruling.decision))
    session = AgentSession[None](
        stt=conversation.stt,
        llm=openai_llm(os.environ["VIBEASR_LLM_URL"], os.environ["VIBEASR_LLM_MODEL"]),
        turn_handling=vibeasr.turn_handling(),
    )
    tutor = Agent(instructions="You are a tutor. Answer the last line briefly.")
    in_text = RoomOptions(audio_output=False)
    await conversation.start(session, tutor, room_options=in_text, record=False)


if __name__ == "__main__":
    cli.run_app(server)
