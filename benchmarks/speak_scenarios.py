"""Replaces the text of English scenarios with what the model server hears when Piper says it.

    python -m benchmarks.speak_scenarios benchmarks/scenarios/calls.jsonl heard.jsonl
    python benchmarks/turn_taking.py heard.jsonl --mistakes

The speakers must be Maya, John and Clara, who each have a voice. Every turn is heard on a new
track, with the keyterms that the assistant has. The server is VIBEASR_URL, or else one is started.
scenarios/calls_heard.jsonl is its output for calls.jsonl with Parakeet TDT 0.6B v3.
"""

import argparse
import asyncio
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.turn_taking import Scenario, load
from livekit_vibeasr import STT, RoomListener, Speaker, private_server
from livekit_vibeasr.core.audio import SAMPLE_RATE, to_pcm
from scripts import make_demo_meeting as piper


async def hear(audio: np.ndarray, speaker: str, scenario: Scenario) -> str:
    listener = RoomListener(STT())
    listener.expect_names(scenario.agent)
    for name in scenario.people:
        listener.note_present(Speaker(name, name))
    heard = []
    listener.on("utterance", heard.append)
    try:
        await listener.play({Speaker(speaker, speaker): to_pcm(np.pad(audio, SAMPLE_RATE // 2))})
    finally:
        await listener.aclose()
    return " ".join(utterance.text for utterance in heard if utterance.is_final)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    scenarios = load(arguments.file)
    onnxruntime.set_seed(0)  # Piper would otherwise say each line differently in every run.
    voices = {name: piper.load(path) for name, path in piper.VOICES.items()}
    with private_server(offline_model="none"), arguments.output.open("w", encoding="utf-8") as out:
        for scenario in scenarios:
            for line in scenario.turns:
                audio = piper.speak(voices[line.speaker], line.text)
                line.text = asyncio.run(hear(audio, line.speaker, scenario))
            print(scenario.model_dump_json(), file=out, flush=True)


if __name__ == "__main__":
    main()
