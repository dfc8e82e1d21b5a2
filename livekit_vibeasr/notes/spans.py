"""Stretches of time, in seconds."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

Span = tuple[float, float]


class Spans:
    """Stretches in order. Those that touch, or are within `bridge_s` of each other, become one."""

    def __init__(self, spans: Iterable[Span] = (), bridge_s: float = 0.0) -> None:
        self._spans: list[Span] = []
        for start_s, end_s in sorted(spans):
            if self._spans and start_s <= self._spans[-1][1] + bridge_s:
                earlier = self._spans.pop()
                start_s, end_s = earlier[0], max(earlier[1], end_s)
            self._spans.append((start_s, end_s))

    def __iter__(self) -> Iterator[Span]:
        return iter(self._spans)

    def within(self, start_s: float, end_s: float) -> list[Span]:
        """Return the parts that lie between two times."""
        parts = []
        at = bisect_right(self._spans, start_s, key=lambda span: span[1])
        while at < len(self._spans) and self._spans[at][0] < end_s:
            parts.append((max(start_s, self._spans[at][0]), min(end_s, self._spans[at][1])))
            at += 1
        return parts

    def outside(self, start_s: float, end_s: float) -> list[Span]:
        """Return what is not covered between two times."""
        edges = [start_s, *(edge for span in self.within(start_s, end_s) for edge in span), end_s]
        return [span for span in zip(edges[::2], edges[1::2], strict=True) if span[0] < span[1]]

    def covered_s(self, start_s: float, end_s: float) -> float:
        return sum(end - start for start, end in self.within(start_s, end_s))
