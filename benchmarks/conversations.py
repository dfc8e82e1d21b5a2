"""Recordings of several people on one microphone, each with its reference."""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.compose import Echo, amplitude, leak, level, read_audio
from livekit_vibeasr.core.audio import Waveform, to_samples, to_seconds

Row = dict[str, Any]

SETS = ("meetings", "phone-chat", "clinic-interviews", "bank-calls")
"""The folders of real conversations."""


@dataclass(frozen=True)
class Conversation:
    name: str
    audio: Waveform
    reference: list[Row]


def read_reference(folder: Path) -> list[Row]:
    return json.loads((folder / "reference.json").read_bytes())


def recorded(folder: Path) -> list[Conversation]:
    """Return each session as it was recorded, with its tracks added together."""
    return [
        Conversation(name, np.sum([*map(read_audio, folder.glob(f"{name}.*"))], axis=0), rows)
        for name, rows in _grouped(folder, "session_id").items()
    ]


def tracks(folder: Path) -> list[Conversation]:
    """Return each speaker's own track of each session."""
    return [
        Conversation(
            name, read_audio(path), [r for r in rows if r["speaker"] == path.suffixes[0][1:]]
        )
        for name, rows in _grouped(folder, "session_id").items()
        for path in sorted(folder.glob(f"{name}.*"))
    ]


def close_turns(folder: Path, gap_s: float = 0.25) -> list[Conversation]:
    """Return each session of separate tracks, with its reference segments `gap_s` apart."""
    conversations = []
    for name, rows in _grouped(folder, "session_id").items():
        audio = {path.stem: read_audio(path) for path in folder.glob(f"{name}.*")}
        turns = [(row, _cut(audio[f"{name}.{row['speaker']}"], row)) for row in rows]
        conversations.append(end_to_end(name, turns, gap_s))
    return conversations


def monologues(folder: Path) -> list[Conversation]:
    """Return all of each speaker's files, from a folder of one utterance per file."""
    return [
        end_to_end(name, with_audio(folder, rows))
        for name, rows in _grouped(folder, "speaker").items()
    ]


def round_table(folder: Path) -> Conversation:
    """Return all of a folder's single utterances as one recording, in a seeded order."""
    rows = read_reference(folder)
    shuffled = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]
    return end_to_end("table", with_audio(folder, shuffled))


def long_meeting(speech: Path, duration_s: float = 3600.0, noise_db: float = -15.0) -> Conversation:
    """Return seven readers in a noisy room, in seeded turns and unequal shares.

    Their sentences must recur, so each time has its own loudness, reverberation and noise.
    """
    rng, folder = np.random.default_rng(0), speech / "read-english"
    readers = [with_audio(folder, rows) for rows in _grouped(folder, "speaker").values()]
    shares = np.linspace(1, 6, len(readers))
    room = Echo(level_db=-6.0, lag_s=(0.005, 0.02))
    turns, length = [], 0
    while length < to_samples(duration_s):
        reader = readers[rng.choice(len(readers), p=shares / shares.sum())]
        row, audio = reader[rng.integers(len(reader))]
        audio = level(audio) * np.float32(amplitude(rng.uniform(-4, 4)))
        turns.append((row, audio + leak(audio, room, rng)))
        length += len(audio) + to_samples(0.25)
    meeting = end_to_end("hour", turns)
    noise = level(read_audio(speech / "non-speech/noise-office.ogg")) * np.float32(
        amplitude(noise_db)
    )
    return replace(meeting, audio=meeting.audio + np.resize(noise, len(meeting.audio)))


def with_audio(folder: Path, rows: list[Row]) -> list[tuple[Row, Waveform]]:
    return [(row, read_audio(folder / f"{row['session_id']}.flac")) for row in rows]


def end_to_end(name: str, turns: list[tuple[Row, Waveform]], gap_s: float = 0.25) -> Conversation:
    gap = np.zeros(to_samples(gap_s), np.float32)
    parts, reference, end_s = [gap], [], 0.0
    for row, audio in turns:
        start_s = end_s + gap_s
        end_s = start_s + to_seconds(len(audio))
        parts += [audio, gap]
        reference.append({**row, "session_id": name, "start_time": start_s, "end_time": end_s})
    return Conversation(name, np.concatenate(parts), reference)


def _cut(track: Waveform, row: Row) -> Waveform:
    return track[to_samples(row["start_time"]) : to_samples(row["end_time"])]


def _grouped(folder: Path, key: str) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in sorted(read_reference(folder), key=lambda row: row["start_time"]):
        groups[row[key]].append(row)
    return groups
