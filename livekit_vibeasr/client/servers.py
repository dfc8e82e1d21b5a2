"""Which model server to use, live and offline, and with which key."""

import os
from dataclasses import dataclass, field
from typing import Self

from yarl import URL

from ..core.protocol import DEFAULT_PORT

_SCHEMES = {"ws": "http", "wss": "https", "http": "http", "https": "https"}

_LIVE_KEY_SETTING = "api_key= or VIBEASR_API_KEY"

_USERS_KEY = "VIBEASR_USERS_API_KEY"
"""Holds the user's own `VIBEASR_API_KEY` while a private server's key takes its place."""


@dataclass(frozen=True)
class Endpoint:
    """A model server and its key. As text it is safe to log.

    Attributes:
        key_setting: Where a user gives this server's key, for error messages.
    """

    url: URL = field(repr=False)
    api_key: str | None = field(repr=False)
    key_setting: str = _LIVE_KEY_SETTING

    @classmethod
    def resolve(
        cls,
        url: str | None = None,
        api_key: str | None = None,
        key_setting: str = _LIVE_KEY_SETTING,
    ) -> Self:
        """Return the live server. What is missing comes from the environment."""
        url = url or configured_url() or f"ws://127.0.0.1:{DEFAULT_PORT}"
        parsed = URL(url.strip())
        if parsed.scheme not in _SCHEMES or not parsed.host or parsed.user or parsed.password:
            raise ValueError(
                f"the server's URL must look like ws://host:{DEFAULT_PORT} or wss://host, "
                f"with any key in {key_setting}"
            )
        key = api_key or (os.environ.get("VIBEASR_API_KEY") if _is_private(parsed) else _user_key())
        return cls(parsed, (key or "").strip() or None, key_setting)

    @classmethod
    def offline(cls, url: str | None = None, live: Self | None = None) -> Self | None:
        """Return the second server that has the offline model, if one is named.

        Without a key of its own it takes the live server's, unless that is a private server.
        """
        if not (url := url or os.environ.get("VIBEASR_OFFLINE_URL")):
            return None
        live_key = live.api_key if live and not _is_private(live.url) else None
        setting = "VIBEASR_OFFLINE_API_KEY"
        return cls.resolve(url, os.environ.get(setting) or live_key, setting)

    def at(self, path: str) -> URL:
        base = self.url.with_scheme(_SCHEMES[self.url.scheme])
        return base.with_path(base.path.rstrip("/") + path, keep_query=True)

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}

    def __str__(self) -> str:
        return str(self.url.origin())


def configured_url() -> str | None:
    return os.environ.get("VIBEASR_URL") or None


def private_environment(url: str, api_key: str) -> dict[str, str]:
    """Return the variables that make a private server the default, and keep others' key."""
    return {"VIBEASR_URL": url, "VIBEASR_API_KEY": api_key, _USERS_KEY: _user_key()}


def _user_key() -> str:
    return os.environ.get(_USERS_KEY, os.environ.get("VIBEASR_API_KEY", ""))


def _is_private(url: URL) -> bool:
    default = URL(configured_url() or "") if _USERS_KEY in os.environ else URL()
    return (url.host, url.port) == (default.host, default.port)
