"""The plugin's settings, checked once."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from livekit.agents.vad import VAD
from yarl import URL

from ..core.protocol import DEFAULT_PORT, MAX_KEYTERM_CHARS, MAX_KEYTERMS, Open
from .segmenter import PAUSE_S

_SCHEMES = {"ws": "http", "wss": "https", "http": "http", "https": "https"}
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Endpoint:
    """A model server. Its text is safe to log."""

    url: URL = field(repr=False)
    api_key: str | None = field(repr=False)

    @classmethod
    def resolve(cls, url: str | None = None, api_key: str | None = None) -> "Endpoint":
        """Fill in what is missing from `VIBEASR_URL` and `VIBEASR_API_KEY`."""
        url = url or os.environ.get("VIBEASR_URL") or f"ws://127.0.0.1:{DEFAULT_PORT}"
        parsed = URL(url.strip())
        if parsed.scheme not in _SCHEMES or not parsed.host or parsed.user or parsed.password:
            raise ValueError(
                f"the server's URL must look like ws://host:{DEFAULT_PORT} or wss://host, "
                "with any key in api_key= or VIBEASR_API_KEY"
            )
        return cls(parsed, (api_key or os.environ.get("VIBEASR_API_KEY", "")).strip() or None)

    def at(self, path: str) -> URL:
        base = self.url.with_scheme(_SCHEMES[self.url.scheme])
        return base.with_path(base.path.rstrip("/") + path, keep_query=True)

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}

    def __str__(self) -> str:
        return str(self.url.origin())


@dataclass(frozen=True)
class Options:
    """`keyterms` are the user's own. `hints` come from a session or a room, and yield to them."""

    endpoint: Endpoint
    vad: VAD | None
    language: str | None = None
    keyterms: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()
    shared_mic: bool = False
    keep_context: bool = False
    interims: bool = True
    recorded: bool = False
    endpoint_s: float = 0.5

    def __post_init__(self) -> None:
        if not PAUSE_S <= self.endpoint_s <= 10:
            raise ValueError(f"endpoint_s must be between {PAUSE_S} and 10 seconds")
        if len(self.keyterms) > MAX_KEYTERMS or not all(map(_fits, self.keyterms)):
            raise ValueError(
                f"give at most {MAX_KEYTERMS} keyterms, of {MAX_KEYTERM_CHARS} characters each, "
                "in valid Unicode"
            )
        Open(language=self.language)  # Found out only on connecting, it would deafen a session.

    @property
    def opening(self) -> Open:
        return Open(
            keyterms=tidy([*self.keyterms, *filter(_fits, self.hints)])[:MAX_KEYTERMS],
            language=self.language,
            shared_mic=self.shared_mic,
            keep_context=self.keep_context,
            cadence="utterance" if self.vad else "continuous",
            interims=self.interims,
            recorded=self.recorded,
        )


def tidy(keyterms: Iterable[str]) -> tuple[str, ...]:
    """Drop blank terms and stray white space, and keep the first spelling of each term."""
    if isinstance(keyterms, str):
        raise TypeError('keyterms is a list of terms, such as ["Kubernetes", "LiveKit"]')
    terms: dict[str, str] = {}
    for term in keyterms:
        if term := " ".join(term.split()):
            terms.setdefault(term.casefold(), term)
    return tuple(terms.values())


def _fits(term: str) -> bool:
    return len(term) <= MAX_KEYTERM_CHARS and not _SURROGATE.search(term)
