"""Scores what was heard, pools sessions of one kind, and says what the figures leave out."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..core.exports import one_line
from ..core.transcript import Utterance
from . import scoring
from .modes import Mode
from .runner import EvalRunner, Hypothesis
from .scoring import Errors, Row
from .sessions import Layout, Session

MEASURES = ("WER", "cpWER", "tcpWER", "DER")


class Kind(NamedTuple):
    """Sessions whose errors can be added up."""

    layout: Layout
    timed: bool
    characters: bool
    language: str


@dataclass(frozen=True)
class SessionScore:
    """One session in one mode. `errors` has the measures that its reference supports."""

    session: Session
    mode: Mode
    heard: Hypothesis
    errors: Mapping[str, Errors]

    @property
    def kind(self) -> Kind:
        languages = self.session.languages
        characters, language = scoring.counts_characters(languages), "+".join(languages) or "en"
        return Kind(self.session.layout, self.session.is_timed, characters, language)


@dataclass
class Report:
    """Collects each session's scores, and gives them as a table or as files."""

    runner: EvalRunner
    modes: Sequence[Mode]
    results: list[SessionScore] = field(default_factory=list)

    def add(self, session: Session, heard: Mapping[Mode, Hypothesis]) -> None:
        for mode, each in heard.items():
            errors = {} if each.failure else _measure(session, each.lines)
            self.results.append(SessionScore(session, mode, each, errors))

    def failures(self) -> list[str]:
        """Return a line for each cause."""
        causes = defaultdict(list)
        for each in self.results:
            if each.heard.failure:
                causes[each.heard.failure].append(each)
        lines = []
        for cause, results in causes.items():
            first, *others = dict.fromkeys(each.session.id for each in results)
            modes = ", ".join(dict.fromkeys(each.mode for each in results))
            more = f" and {len(others)} more" if others else ""
            lines.append(f"No score for {first}{more} ({modes}): {cause}")
        return lines

    def notes(self) -> list[str]:
        model, notes = self.runner.model, []
        scored = [each for each in self.results if each.errors]
        for each in scored:
            if each.mode is Mode.KEPT and (why := self.runner.why_kept_is_fresh(each.session)):
                notes.append(f"kept and fresh are one run where {why}.")
            if not each.session.reference:
                notes.append("A reference without words has no error rate: see the words heard.")
            elif not each.session.is_timed:
                notes.append("No tcpWER or DER where the segments span whole files or no time.")
            if each.session.reference and each.session.layout is Layout.SINGLE:
                notes.append("No cpWER for one speaker, where it is the WER.")
            if each.kind.characters:
                notes.append("Chinese and Japanese are scored by character (CER), not by word.")
        if offline := [each.heard for each in scored if each.mode is Mode.OFFLINE]:
            notes += _offline_notes(offline, model.name)
        if self.runner.keyterms and not model.keyterms:
            notes.append(f"{model.name} takes no keyterms, so they had no effect.")
        return list(dict.fromkeys(notes))

    def scores(self) -> list[dict[str, Any]]:
        """Return a row for each kind of session and mode, and for all languages of a kind."""
        kinds = defaultdict(list)
        for each in self.results:
            kinds[each.kind].append(each)
        for pooled in {kind._replace(language="all") for kind in kinds}:
            parts = [kinds[kind] for kind in kinds if kind._replace(language="all") == pooled]
            if len(parts) > 1:
                kinds[pooled] = [each for part in parts for each in part]
        return [
            _summary(kind, [each for each in kinds[kind] if each.mode is mode])
            for kind in sorted(kinds, key=lambda kind: (kind.language == "all", kind))
            for mode in self.modes
        ]

    def text(self) -> str:
        lengths_s = {each.session.id: each.session.duration_s for each in self.results}.values()
        title = (
            f"{self.runner.model.name}: {sum(lengths_s):.0f} s of audio, "
            f"the longest session {max(lengths_s):.0f} s. Error rates in percent."
        )
        notes = map(one_line, [*self.notes(), *self.failures()])
        return "\n".join([one_line(title), "", *_table(self.scores()), "", *notes]).rstrip()

    def save(self, folder: Path) -> None:
        """Write scores.json, and each mode's transcripts as SegLST."""
        sessions = [
            {"session_id": e.session.id, **_summary(e.kind, [e]), "failure": e.heard.failure}
            for e in self.results
        ]
        scores = {
            "model": self.runner.model.name,
            "scores": self.scores(),
            "notes": self.notes(),
            "failures": self.failures(),
            "sessions": sessions,
        }
        _write(folder / "scores.json", scores)
        for mode in self.modes:
            results = (each for each in self.results if each.mode is mode)
            rows = [row for each in results for row in _rows(each.session, each.heard.lines)]
            _write(folder / f"{mode}.json", rows)


def _measure(session: Session, lines: Sequence[Utterance]) -> dict[str, Errors]:
    sides, languages = (_rows(session, session.reference), _rows(session, lines)), session.languages
    said, heard = sides
    if session.layout is Layout.TRACKS:
        tracks = [[[e for e in side if e["speaker"] == t] for side in sides] for t in session.files]
    else:
        tracks = [[scoring.anonymous(side) for side in sides]]
    errors = {"WER": sum((scoring.word_errors(a, b, languages) for a, b in tracks), Errors())}
    if session.layout is not Layout.SINGLE:
        errors["cpWER"] = scoring.word_errors(said, heard, languages)
    if session.is_timed:
        errors["tcpWER"] = scoring.word_errors(said, heard, languages, timed=True)
        errors["DER"] = scoring.speaker_errors(said, heard, session.duration_s)
    return errors


def _summary(kind: Kind, results: Sequence[SessionScore]) -> dict[str, Any]:
    """One failure withholds the rates, since those of fewer sessions would not compare."""
    failed = sum(bool(each.heard.failure) for each in results)
    totals = {
        name: sum((each.errors.get(name, Errors()) for each in results), Errors())
        for name in MEASURES
    }
    said = [(each.session, each.session.reference) for each in results]
    heard = [(each.session, each.heard.lines) for each in results]
    return {
        "layout": kind.layout,
        "language": kind.language,
        "unit": "character" if kind.characters else "word",
        "mode": results[0].mode,
        "sessions": len(results),
        "failed": failed,
        **{n: round(e.percent, 2) if e.total and not failed else None for n, e in totals.items()},
        "heard": _count(heard),
        "reference": _count(said),
    }


def _count(transcripts: Sequence[tuple[Session, Sequence[Utterance]]]) -> dict[str, int]:
    return {
        "words": sum(
            len(scoring.normalise(line.text, session.languages).split())
            for session, lines in transcripts
            for line in lines
        ),
        "speakers": sum(len({line.speaker.id for line in lines}) for _, lines in transcripts),
    }


def _offline_notes(passes: Sequence[Hypothesis], live_model: str) -> list[str]:
    models = sorted({each.model or live_model for each in passes} - {live_model})
    who = ", ".join(models) or "the live model again, and no offline model"
    notes = [f"offline is the text of {who}."]
    if kept := sum(each.kept_live for each in passes):
        total = sum(len(each.lines) for each in passes)
        notes.append(f"offline kept the live text of {kept} of its {total} lines.")
    return notes


def _table(scores: Iterable[Mapping[str, Any]]) -> list[str]:
    rows = [["Layout", "Language", "Mode", "Sessions", *MEASURES, "Words", "Speakers"]]
    for each in scores:
        blank = "failed" if each["failed"] else "-"
        rates = [blank if each[name] is None else f"{each[name]:.1f}" for name in MEASURES]
        counts = [f"{each['heard'][n]}/{each['reference'][n]}" for n in ("words", "speakers")]
        language = one_line(each["language"]) + (" (CER)" if each["unit"] == "character" else "")
        rows.append(
            [each["layout"], language, each["mode"], str(each["sessions"]), *rates, *counts]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(f"{cell:{'<' if n < 3 else '>'}{widths[n]}}" for n, cell in enumerate(row))
        for row in rows
    ]


def _rows(session: Session, lines: Iterable[Utterance]) -> list[Row]:
    return [
        scoring.row(session.id, e.speaker.id, round(e.start_s, 3), round(e.end_s, 3), e.text)
        for e in sorted(lines, key=lambda line: (line.start_s, line.speaker.id))
    ]


def _write(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, ensure_ascii=False, indent=2) + "\n", encoding="utf-8")
