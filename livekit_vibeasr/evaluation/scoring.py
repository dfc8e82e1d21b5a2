"""The papers' measures: word errors by meeteval and DER by pyannote, after Whisper's normalisers.

A transcript is a list of SegLST rows: `session_id`, `speaker`, `start_time`, `end_time`, `words`.
Errors are pooled over sessions.
"""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from meeteval.io import SegLST
from meeteval.wer import cp_word_error_rate
from meeteval.wer.wer.time_constrained import tcp_word_error_rate
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate
from whisper_normalizer.basic import BasicTextNormalizer
from whisper_normalizer.english import EnglishTextNormalizer

from ..core.text import UNSPACED

Row = dict[str, Any]

WORD_COLLAR_S = 5.0
DER_COLLAR_S = 0.25
"""On each side of a reference segment's edges, as in NIST's evaluations."""

# meeteval takes any long segment for a sign that times are not in seconds.
logging.getLogger("preprocess").setLevel(logging.ERROR)

_ENGLISH = EnglishTextNormalizer()
_BASIC = BasicTextNormalizer(preserve_marks=True)


@dataclass(frozen=True)
class Errors:
    """`count` errors against a reference of `total` words, characters or seconds."""

    count: float = 0
    total: float = 0

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(self.count + other.count, self.total + other.total)

    @property
    def percent(self) -> float:
        return 100 * self.count / self.total


def row(session_id: str, speaker: str, start_s: float, end_s: float, words: str) -> Row:
    return {
        "session_id": session_id,
        "speaker": speaker,
        "start_time": start_s,
        "end_time": end_s,
        "words": words,
    }


def counts_characters(languages: Sequence[str]) -> bool:
    return bool(languages) and set(languages) <= {"ja", "zh"}


def normalise(text: str, languages: Sequence[str] = ()) -> str:
    """Return the units to score, with spaces between them. With no language, it is English."""
    if counts_characters(languages):
        return " ".join("".join(_BASIC(text).split()))
    text = _ENGLISH(text.replace("’", "'")) if set(languages) <= {"en"} else _BASIC(text)
    return " ".join(re.sub(f"[{UNSPACED}]", r" \g<0> ", text).split())


def word_errors(
    reference: list[Row],
    hypothesis: list[Row],
    languages: Sequence[str] = (),
    *,
    timed: bool = False,
) -> Errors:
    """Score one session's words, under the pairing of speakers that fits best."""
    metric = partial(tcp_word_error_rate, collar=WORD_COLLAR_S) if timed else cp_word_error_rate
    result = metric(_seglst(reference, languages), _seglst(hypothesis, languages))
    return Errors(result.errors, result.length)


def speaker_errors(reference: list[Row], hypothesis: list[Row], duration_s: float) -> Errors:
    """Return one session's missed, invented and confused seconds of speech. Overlap counts."""
    metric = DiarizationErrorRate(collar=2 * DER_COLLAR_S)
    whole = Timeline([Segment(0, duration_s)])
    parts = metric(_turns(reference), _turns(hypothesis), uem=whole, detailed=True)
    wrong_s = parts["missed detection"] + parts["false alarm"] + parts["confusion"]
    return Errors(float(wrong_s), float(parts["total"]))


def anonymous(transcript: Iterable[Row]) -> list[Row]:
    """As one speaker's, rows are scored in order of their starts, whoever said them."""
    return [{**each, "speaker": ""} for each in transcript]


def cpwer(reference: list[Row], hypothesis: list[Row]) -> float:
    """In percent, for English, like `tcpwer` and `wer`."""
    return _pool(word_errors, reference, hypothesis)


def tcpwer(reference: list[Row], hypothesis: list[Row]) -> float:
    return _pool(partial(word_errors, timed=True), reference, hypothesis)


def wer(reference: list[Row], hypothesis: list[Row]) -> float:
    return cpwer(anonymous(reference), anonymous(hypothesis))


def _pool(metric: Callable[..., Errors], reference: list[Row], hypothesis: list[Row]) -> float:
    sessions = {each["session_id"] for each in reference}
    if unknown := {each["session_id"] for each in hypothesis} - sessions:
        raise ValueError(f"the reference has no session {min(unknown)!r}")
    errors = (
        metric(*([e for e in side if e["session_id"] == name] for side in (reference, hypothesis)))
        for name in sessions
    )
    return sum(errors, Errors()).percent


def _seglst(transcript: list[Row], languages: Sequence[str]) -> SegLST:
    ordered = sorted(transcript, key=lambda e: (e["start_time"], e["end_time"]))
    rows = [{**e, "session_id": "", "words": normalise(e["words"], languages)} for e in ordered]
    # meeteval needs a row even where nothing was heard.
    return SegLST(rows or [row("", "", 0.0, 0.0, "")])


def _turns(transcript: list[Row]) -> Annotation:
    turns = Annotation()
    for number, each in enumerate(transcript):
        turns[Segment(each["start_time"], each["end_time"]), number] = each["speaker"]
    return turns.support()
