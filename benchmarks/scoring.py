"""Word error rates that count the speaker too, by meeteval after Whisper's English normaliser.

A transcript is a list of SegLST rows: `session_id`, `speaker`, `start_time`, `end_time`, `words`.
Rates are pooled over sessions and given in percent.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from meeteval.io import SegLST
from meeteval.wer import combine_error_rates, cp_word_error_rate
from meeteval.wer.wer.time_constrained import tcp_word_error_rate
from whisper_normalizer.english import EnglishTextNormalizer

from livekit_vibeasr.core.utterance import Utterance

Row = dict[str, Any]

normalise = EnglishTextNormalizer()


def row(session_id: str, speaker: str, start_s: float, end_s: float, words: str) -> Row:
    return {
        "session_id": session_id,
        "speaker": speaker,
        "start_time": start_s,
        "end_time": end_s,
        "words": words,
    }


def rows(session_id: str, utterances: Iterable[Utterance]) -> list[Row]:
    """Return the finals among `utterances`."""
    return [
        row(session_id, each.speaker.id, each.start_s, each.end_s, each.text)
        for each in utterances
        if each.is_final
    ]


def cpwer(reference: list[Row], hypothesis: list[Row]) -> float:
    """Score each speaker's words, under the pairing of speakers that fits best."""
    return _pool(cp_word_error_rate, reference, hypothesis)


def tcpwer(reference: list[Row], hypothesis: list[Row], collar_s: float = 5.0) -> float:
    """Like `cpwer`, but a word must also be within `collar_s` of its place."""
    return _pool(partial(tcp_word_error_rate, collar=collar_s), reference, hypothesis)


def wer(reference: list[Row], hypothesis: list[Row]) -> float:
    """Score the words in order of their rows' starts, whoever said them."""
    return cpwer(*([{**each, "speaker": ""} for each in side] for side in (reference, hypothesis)))


def _pool(metric: Callable[..., Any], reference: list[Row], hypothesis: list[Row]) -> float:
    sessions = {each["session_id"] for each in reference}
    if unknown := {each["session_id"] for each in hypothesis} - sessions:
        raise ValueError(f"the reference has no session {min(unknown)!r}")
    rates = [metric(_session(reference, name), _session(hypothesis, name)) for name in sessions]
    return 100 * combine_error_rates(*rates).error_rate


def _session(transcript: list[Row], name: str) -> SegLST:
    found = [
        {**each, "words": normalise(each["words"])}
        for each in transcript
        if each["session_id"] == name
    ]
    # meeteval needs a row even where nothing was heard.
    return SegLST(found or [row(name, "", 0.0, 0.0, "")])
