"""Pairs a folder's audio with its references, and finds every fault before any long work."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from livekit.agents import LanguageCode

from ..core.audio import to_seconds
from ..core.transcript import Speaker, Utterance
from ..media import read_audio
from .reference import ReferenceSegment, is_reference, read_reference

_AUDIO = ".aac .aif .aiff .flac .m4a .mkv .mov .mp3 .mp4 .oga .ogg .opus .sph .wav .webm".split()
_EDGE_S = 0.1
_MAX_OVERRUN_S = 5.0
_MAX_NAMED = 10


class Layout(StrEnum):
    TRACKS = "personal tracks"
    SHARED = "shared microphone"
    SINGLE = "one speaker"


@dataclass(frozen=True)
class Session:
    """One recording and what is said in it.

    Attributes:
        files: By identity, which on personal tracks is the reference's speaker too. An identity
            such as `track_1` is no name, so a listener does not make it a keyterm.
        languages: Those that its segments name. It is empty if none does.
    """

    id: str
    files: dict[str, Path]
    reference: list[Utterance]
    languages: tuple[str, ...]
    duration_s: float

    @property
    def layout(self) -> Layout:
        if len(self.files) > 1:
            return Layout.TRACKS
        speakers = {line.speaker.id for line in self.reference}
        return Layout.SHARED if len(speakers) > 1 else Layout.SINGLE

    @property
    def is_timed(self) -> bool:
        """A segment that spans its file, or has no length, does not say when anyone spoke."""
        return any(0 < e.end_s - e.start_s < self.duration_s - _EDGE_S for e in self.reference)


def find_sessions(folder: Path, language: str | None = None) -> list[Session]:
    """`language` is that of the segments that name none."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder")
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    references = _read_references([path for path in paths if is_reference(path)])
    if not references:
        raise ValueError(f"{folder} has no reference.json, *.seglst.json or *.stm")
    audio: dict[str, Path] = {}
    for path in paths:
        if path.suffix.lower() in _AUDIO and audio.setdefault(_key(path.stem), path) != path:
            raise ValueError(f"{audio[_key(path.stem)]} and {path.name} have one name: keep one")
    wanted = {key: _stems(key, segments, audio) for key, segments in references.items()}
    _check_pairs(folder, [stem for stems in wanted.values() for stem in stems.values()], audio)
    return [
        _session(references[key], {who: audio[_key(stem)] for who, stem in stems.items()}, language)
        for key, stems in sorted(wanted.items())
    ]


def _read_references(paths: Iterable[Path]) -> dict[str, list[ReferenceSegment]]:
    sessions = defaultdict(list)
    sources: dict[str, Path] = {}
    for path in paths:
        for segment in read_reference(path):
            key = _key(segment.session_id)
            if sources.setdefault(key, path) != path:
                raise ValueError(
                    f"{sources[key]} and {path.name} both have {segment.session_id}: keep one"
                )
            sessions[key].append(segment)
    return sessions


def _stems(
    key: str, segments: Sequence[ReferenceSegment], audio: dict[str, Path]
) -> dict[str, str]:
    """Return the name, less its extension, of each speaker's file. A mix has no speaker."""
    name = segments[0].session_id
    tracks = {
        _key(each.speaker): f"{name}.{each.speaker}"
        for each in segments
        if each.words or _key(f"{name}.{each.speaker}") in audio
    }
    if not any(_key(stem) in audio for stem in tracks.values()):
        return {"": name}
    if key in audio:
        raise ValueError(f"{audio[key]} has speakers' tracks beside it: keep the mix or the tracks")
    return dict(sorted(tracks.items()))


def _check_pairs(folder: Path, stems: Sequence[str], audio: dict[str, Path]) -> None:
    keys = set(map(_key, stems))
    faults = {
        "no audio for": [stem for stem in stems if _key(stem) not in audio],
        "no reference for": [path.name for key, path in audio.items() if key not in keys],
    }
    if found := [f"{fault} {_some(names)}" for fault, names in faults.items() if names]:
        raise ValueError(
            f"{folder} has {', and '.join(found)}: name each file SESSION.wav, "
            "or SESSION.SPEAKER.wav for one speaker's track"
        )


def _session(
    segments: Sequence[ReferenceSegment], files: dict[str, Path], language: str | None
) -> Session:
    name = segments[0].session_id
    duration_s = max(to_seconds(sum(map(len, read_audio(path)))) for path in files.values())
    if (end_s := max(each.end_time for each in segments)) > duration_s + _MAX_OVERRUN_S:
        raise ValueError(
            f"the reference of {name} ends at {end_s:g} s, but its audio at {duration_s:.1f} s: "
            "give times in seconds, and only for the audio that is there"
        )
    spoken = [each for each in segments if each.words]
    codes = filter(None, (each.language or language for each in spoken))
    languages = {LanguageCode(code).language for code in codes}
    if languages and not language and not all(each.language for each in spoken):
        languages.add("en")
    identities = {speaker: f"track_{number}" for number, speaker in enumerate(files, 1)}
    speakers = (identities.get(_key(each.speaker), _key(each.speaker)) for each in spoken)
    lines = [
        Utterance("", Speaker(speaker, speaker), each.words, each.start_time, each.end_time)
        for speaker, each in zip(speakers, spoken, strict=True)
    ]
    tracks = {identities[speaker]: path for speaker, path in files.items()}
    return Session(name, tracks, lines, tuple(sorted(languages)), duration_s)


def _key(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more
