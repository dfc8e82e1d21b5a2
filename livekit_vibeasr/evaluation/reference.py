"""Reads what people write by hand or export: SegLST and STM references, and keyterm lists."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

_STM_FIELDS = ("session_id", "channel", "speaker", "start_time", "end_time", "words")


class ReferenceSegment(BaseModel):
    """One row of a reference. Times are seconds from the start of its session's audio."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, str_strip_whitespace=True
    )

    session_id: str = Field(min_length=1)
    speaker: str = Field(min_length=1)
    start_time: float = Field(ge=0)
    end_time: float
    words: str
    language: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.end_time < self.start_time:
            raise ValueError("it ends before it starts")
        if "ignore_time_segment_in_scoring" in self.words.lower():
            raise ValueError("a stretch cannot be left unscored: cut it out, or transcribe it")
        return self


def is_reference(path: Path) -> bool:
    name = path.name.lower()
    return name == "reference.json" or name.endswith((".seglst.json", ".stm"))


def read_reference(path: Path) -> list[ReferenceSegment]:
    """Raises `ValueError` with the place and the cause of the first fault."""
    segments = []
    for place, fields in _stm(path) if path.suffix.lower() == ".stm" else _seglst(path):
        try:
            segments.append(ReferenceSegment.model_validate(fields))
        except ValidationError as error:
            raise ValueError(f"{path}, {place}: {_explain(error)}") from None
    if not segments:
        raise ValueError(f"{path} has no segments")
    return segments


def read_keyterms(path: Path) -> list[str]:
    """Terms are on separate lines or between commas. A line that starts with # is a comment."""
    lines = (line for line in _read_text(path).splitlines() if not line.lstrip().startswith("#"))
    terms = [term.strip() for line in lines for term in re.split("[,，、]", line) if term.strip()]
    if not terms:
        raise ValueError(f"{path} has no keyterms")
    return terms


def _seglst(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    try:
        rows = json.loads(_read_text(path))
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: not JSON ({error.msg})") from None
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise ValueError(f"{path} is not SegLST, which is a JSON list of objects")
    for number, row in enumerate(rows, 1):
        yield f"segment {number}", {key.strip().lower(): value for key, value in row.items()}


def _stm(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, line in enumerate(_read_text(path).splitlines(), 1):
        if line.strip() and not line.lstrip().startswith((";", "#")):
            fields = dict(zip(_STM_FIELDS, line.split(maxsplit=5), strict=False))
            yield f"line {number}", {"words": ""} | fields


def _read_text(path: Path) -> str:
    data = path.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 or UTF-16 text: save it as UTF-8") from None


def _explain(error: ValidationError) -> str:
    fault = error.errors()[0]
    if not fault["loc"]:
        return fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "missing":
        return f"it has no {fault['loc'][0]}"
    return f"{fault['loc'][0]} is {fault['input']!r:.40} ({fault['msg'].lower()})"
