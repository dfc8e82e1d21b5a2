"""A worker that captions everyone in a room, and prints what they said.

    python -m livekit.agents start --dev examples/room_transcriber.py

It joins only the rooms that ask for "transcriber". docs/captions.md has the setup.
"""

import asyncio
import math

from livekit.agents import AgentServer, AutoSubscribe, JobContext, JobRequest

from livekit_vibeasr import STT, RoomListener, ServerLoad, TrackError, Utterance

# It takes rooms even while the model server is away, since the listener keeps speech until then.
load = ServerLoad(outage_s=math.inf)
server = AgentServer(host="127.0.0.1", load_fnc=load, initialize_process_timeout=60)


async def accept(request: JobRequest) -> None:
    """LiveKit admits an identity once, so a room never has two transcribers captioning it."""
    await request.accept(identity="transcriber")


@server.rtc_session(agent_name="transcriber", on_request=accept)
async def entrypoint(ctx: JobContext) -> None:
    listener = RoomListener(STT())
    problems: dict[str, str] = {}  # By identity.

    @listener.on("utterance")
    def show(utterance: Utterance) -> None:
        if utterance.is_final:
            # Quoted, so that a participant's name cannot carry terminal escapes.
            name = repr(utterance.speaker.name)
            print(f"{utterance.start_s:7.1f} s  {name}: {utterance.text}", flush=True)

    listener.on("error", lambda e: problems.update({e.speaker.identity: explain(e)}))
    listener.on("connected", lambda speaker: problems.pop(speaker.identity, None))

    await ctx.connect(auto_subscribe=AutoSubscribe.AUDIO_ONLY)
    await listener.start(ctx)

    async def publish_problems() -> None:
        """A front end cannot tell silence from an outage, so it is told in an attribute."""
        me = ctx.room.local_participant
        while True:
            present = {speaker.identity for speaker in listener.speakers}
            problem = next((text for who, text in problems.items() if who in present), "")
            if ctx.room.isconnected() and problem != me.attributes.get("vibeasr.problem", ""):
                await me.set_attributes({"vibeasr.problem": problem})
            await asyncio.sleep(0.5)

    publishing = asyncio.create_task(publish_problems())
    listener.on("closed", publishing.cancel)


def explain(trouble: TrackError) -> str:
    """The error's own message names the model server's address, so it stays in the log."""
    if not trouble.recoverable:
        return "The model server refuses the transcriber. The transcriber's log says why."
    if getattr(trouble.error, "status_code", None) == 503:
        return "The model is loading or restarting. Captions will catch up when it is ready."
    return (
        "The model server is not answering, or is full. Captions will catch up when it is back. "
        "If it is not running, start it with: vibeasr serve"
    )
