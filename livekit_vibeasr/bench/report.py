"""A benchmark's results, as a Markdown table and as a plot."""

import math
from collections.abc import Sequence
from pathlib import Path

import pygal

from .ramp import Step

_COLUMNS = ("Talking", "Silent", "Refused", "Failed", "Finals", "p50 ms", "p95 ms", "Interim gap s")

_STYLE = pygal.style.Style(colors=("#009688", "#3f51b5", "#f44336"))

HEADER = f"| {' | '.join(_COLUMNS)} |\n| {' | '.join('-' * (len(c) - 1) + ':' for c in _COLUMNS)} |"


def row(step: Step) -> str:
    counts = (step.talking, step.silent, step.refused, len(step.failures), step.finals)
    figures = (
        f"{step.p50_s * 1000:.0f}",
        f"{step.p95_s * 1000:.0f}",
        f"{step.interim_every_s:.2f}",
    )
    cells = [*map(str, counts), *(figure.replace("nan", "-") for figure in figures)]
    padded = (cell.rjust(len(column)) for cell, column in zip(cells, _COLUMNS, strict=True))
    return f"| {' | '.join(padded)} |"


def verdict(steps: Sequence[Step], max_delay_s: float) -> str:
    held = max((step.talking for step in steps if step.holds(max_delay_s)), default=0)
    bound = "at least " if held == max(step.talking for step in steps) else ""
    return (
        f"Most talking streams held: {bound}{held} "
        f"(none refused, and 95% of finals within {max_delay_s * 1000:.0f} ms of the flush)"
    )


def plot(steps: Sequence[Step], model: str, max_delay_s: float, path: Path) -> None:
    """Runs that were not held are marked: one that refused streams may still have a low delay."""
    measured = sorted((s for s in steps if not math.isnan(s.p95_s)), key=lambda s: s.talking)
    chart = pygal.XY(
        title=f"{model}\n{verdict(steps, max_delay_s)}",
        x_title="Talking streams offered",
        y_title="Flush to final, ms",
        include_x_axis=True,
        style=_STYLE,
        js=[],  # By default the picture loads a script from the internet.
    )
    chart.add("p50", [(step.talking, round(step.p50_s * 1000)) for step in measured])
    chart.add("p95", [(step.talking, round(step.p95_s * 1000)) for step in measured])
    if failed := [step for step in measured if not step.holds(max_delay_s)]:
        points = [(step.talking, round(step.p95_s * 1000)) for step in failed]
        chart.add("Not held", points, stroke=False, dots_size=7)
    path.write_bytes(chart.render())
