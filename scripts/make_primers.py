"""Synthesises the sentence with which Parakeet is told each language. It needs `espeak-ng`."""

import asyncio
import subprocess
import tempfile
from pathlib import Path

import av
import numpy as np

from livekit_vibeasr.client.speech import find_speech
from livekit_vibeasr.client.vad import DefaultVAD
from livekit_vibeasr.core.audio import SAMPLE_RATE, levelled, to_samples, to_waveform
from livekit_vibeasr.media import read_audio

PACKAGE = Path(__file__).parents[1] / "livekit_vibeasr"
FOLDER = PACKAGE / "engines" / "parakeet" / "primers"
BITS_PER_S = 16_000

# Only the languages in which the model understands eSpeak. It takes the others for a neighbour.
SENTENCES = {
    "cs": "Dobrý den, dnes máme hodně práce.",
    "de": "Guten Tag, wir haben heute viel Arbeit.",
    "es": "Buenos días, hoy tenemos mucho trabajo.",
    "fi": "Hyvää päivää, meillä on tänään paljon työtä.",
    "fr": "Bonjour, nous avons beaucoup de travail aujourd'hui.",
    "hu": "Jó napot kívánok, ma sok munkánk van.",
    "it": "Buongiorno, oggi abbiamo molto lavoro.",
    "nl": "Goedemorgen, we hebben vandaag veel werk.",
    "pl": "Dzień dobry, mamy dzisiaj dużo pracy.",
    "pt": "Bom dia, hoje temos muito trabalho.",
    "ru": "Добрый день, сегодня у нас много работы.",
    "sk": "Dobrý deň, dnes máme veľa práce.",
}


def speak(language: str, text: str) -> np.ndarray:
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(
            ["espeak-ng", "-v", language, "-s", "150", "-w", file.name, text], check=True
        )
        return np.pad(np.concatenate(list(read_audio(Path(file.name)))), (to_samples(0.2), 0))


def write(language: str, pcm: np.ndarray) -> None:
    # Digital silence, which no microphone gives, would skew the scaling of the model's features.
    audio = levelled(to_waveform(pcm)) + np.random.default_rng(0).normal(0, 3e-4, len(pcm))
    with av.open(str(FOLDER / f"{language}.opus"), "w") as container:
        stream = container.add_stream("libopus", rate=SAMPLE_RATE, layout="mono")
        stream.bit_rate = BITS_PER_S
        frame = av.AudioFrame.from_ndarray(audio.astype(np.float32)[None], "flt", "mono")
        frame.rate, frame.pts = SAMPLE_RATE, 0
        container.mux([*stream.encode(frame), *stream.encode()])


def main() -> None:
    for language, text in SENTENCES.items():
        write(language, speak(language, text))
    # English has a more natural voice at hand: the first sentences of the demo.
    maya = np.concatenate(list(read_audio(PACKAGE / "cli" / "demo_meeting" / "Maya.opus")))
    write("en", asyncio.run(find_speech([(0, maya)], DefaultVAD(), 0.5))[0].pcm)


if __name__ == "__main__":
    main()
