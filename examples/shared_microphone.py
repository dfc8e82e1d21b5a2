"""Transcribe a recording of several people on one microphone, naming those who are enrolled.

vibeasr serve
vibeasr voices add Ana ana.wav --voices voices --url ws://127.0.0.1:8765
python examples/shared_microphone.py meeting.wav voices
"""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

import livekit_vibeasr as vibeasr
from livekit_vibeasr.media import read_audio


def show(utterance: vibeasr.Utterance) -> None:
    if utterance.is_final:
        print(f"{utterance.start_s:6.1f}  {utterance.speaker.name}: {utterance.text}")


async def transcribe(recording: Path, voices: Path | None) -> None:
    stt = vibeasr.STT(voices=voices, interim_results=False)
    listener = vibeasr.RoomListener(stt, shared_mics=["table"])
    listener.on("utterance", show)
    try:
        # In a room, `await listener.start(ctx)` takes the place of this line.
        await listener.play({vibeasr.Speaker("table", "Table"): read_audio(recording)})
    finally:
        await listener.aclose()


def main(recording: Path, voices: Annotated[Path | None, typer.Argument()] = None) -> None:
    asyncio.run(transcribe(recording, voices))


if __name__ == "__main__":
    typer.run(main)
