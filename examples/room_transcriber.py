"""A worker that captions everyone in a room, and prints what they said.

    python -m livekit.agents start --dev examples/room_transcriber.py

It joins only the rooms that ask for "transcriber". docs/captions.md has the setup.
"""

from livekit.agents import AgentServer, AutoSubscribe, JobContext

from livekit_vibeasr import STT, RoomListener, ServerLoad, Utterance

server = AgentServer(host="127.0.0.1", load_fnc=ServerLoad(), initialize_process_timeout=60)


@server.rtc_session(agent_name="transcriber")
async def entrypoint(ctx: JobContext) -> None:
    listener = RoomListener(STT())

    @listener.on("utterance")
    def show(utterance: Utterance) -> None:
        if utterance.is_final:
            # Quoted, so that a participant's name cannot carry terminal escapes.
            name = repr(utterance.speaker.name)
            print(f"{utterance.start_s:7.1f} s  {name}: {utterance.text}", flush=True)

    await ctx.connect(auto_subscribe=AutoSubscribe.AUDIO_ONLY)
    await listener.start(ctx)
