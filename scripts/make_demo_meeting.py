"""Synthesises the meeting that `vibeasr demo` plays. It needs `pip install piper-tts`."""

from pathlib import Path

import av
import numpy as np
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

FOLDER = Path(__file__).parents[1] / "livekit_vibeasr" / "cli" / "demo_meeting"
RATE = 24_000
BITS_PER_S = 24_000

VOICES = {
    "Maya": "en/en_US/ljspeech/medium/en_US-ljspeech-medium",
    "John": "en/en_US/john/medium/en_US-john-medium",
    "Clara": "en/en_GB/cori/high/en_GB-cori-high",
}

# Who speaks, how many seconds after the previous turn's end (negative is crosstalk), and what.
TURNS = [
    ("Maya", 0.5, "Good morning. Today we need to pick a launch date for the mobile app."),
    ("John", 0.5, "The app is ready, but the payment page still fails on older phones."),
    ("Clara", -1.2, "Sorry to interrupt, but three customers reported that this week."),
    ("Maya", 0.5, "Could we still launch on Monday?"),
    ("John", 0.4, "That would be risky. I would like one more week for testing."),
    ("Clara", -1.0, "I agree, another week helps the support team too."),
    ("Maya", 0.6, "Then we have decided to move the launch to the twentieth of March."),
    ("Maya", 0.9, "John, can you fix the payment page by Thursday?"),
    ("John", 0.4, "Yes, I will fix the payment page by Thursday."),
    ("Clara", 0.5, "And I will send the new date to our customers by Friday."),
    ("Maya", -0.5, "Perfect. Thank you both."),
]


def load(path: str) -> PiperVoice:
    files = [hf_hub_download("rhasspy/piper-voices", path + end) for end in (".onnx", ".onnx.json")]
    return PiperVoice.load(*files)


def speak(voice: PiperVoice, text: str) -> np.ndarray:
    sentences = voice.synthesize(text, SynthesisConfig(volume=0.5))
    audio = np.concatenate([sentence.audio_float_array for sentence in sentences])
    return soxr.resample(audio.astype(np.float32), voice.config.sample_rate, RATE)


def write(name: str, audio: np.ndarray) -> None:
    with av.open(str(FOLDER / f"{name}.opus"), "w") as container:
        stream = container.add_stream("libopus", rate=RATE, layout="mono")
        stream.bit_rate = BITS_PER_S
        stream.metadata["comment"] = f"Synthetic speech, by Piper's {Path(VOICES[name]).name}"
        frame = av.AudioFrame.from_ndarray(audio[None], "flt", "mono")
        frame.rate, frame.pts = RATE, 0
        container.mux([*stream.encode(frame), *stream.encode()])


def main() -> None:
    voices = {name: load(path) for name, path in VOICES.items()}
    spoken, end = [], 0
    for name, pause_s, text in TURNS:
        start, audio = end + round(pause_s * RATE), speak(voices[name], text)
        spoken.append((name, start, audio))
        end = start + len(audio)
    tracks = {name: np.zeros(end + RATE, np.float32) for name in VOICES}
    for name, start, audio in spoken:
        tracks[name][start : start + len(audio)] += audio
    for name, audio in tracks.items():
        write(name, audio)


if __name__ == "__main__":
    main()
