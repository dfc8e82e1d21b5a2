"""A one-to-one agent with a tool. The two marked lines give each of its calls minutes.

    python -m livekit.agents start examples/agent_with_minutes.py

It joins only the rooms that ask for "reception". Its LLM and voice are any OpenAI-compatible
server's, named by OPENAI_BASE_URL and OPENAI_API_KEY.
"""

from livekit.agents import Agent, AgentServer, AgentSession, JobContext, function_tool
from livekit.plugins import openai

import livekit_vibeasr as vibeasr

server = AgentServer(host="127.0.0.1", initialize_process_timeout=60)


@function_tool
async def opening_hours(day: str) -> str:
    """Look up when the office is open on a day of the week."""
    return "closed" if day.lower() in ("saturday", "sunday") else "9 to 5"


@server.rtc_session(
    agent_name="reception",
    on_session_end=vibeasr.write_minutes,  # 1
)
async def entrypoint(ctx: JobContext) -> None:
    session = AgentSession(
        stt=vibeasr.STT(),
        llm=openai.LLM(),
        tts=openai.TTS(response_format="pcm"),
        turn_handling=vibeasr.turn_handling(),
    )
    await vibeasr.NoteTaker(session).start(ctx)  # 2
    agent = Agent(instructions="You answer an office's phone. Be brief.", tools=[opening_hours])
    await session.start(agent, room=ctx.room, record=False)
