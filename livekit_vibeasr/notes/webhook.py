"""Posts finished minutes to a webhook."""

import asyncio
import hmac
import os
from dataclasses import dataclass, field

import aiohttp
from yarl import URL

from .minutes import Minutes

RETRY_S = (1.0, 5.0, 20.0)
SIGNATURE_HEADER = "X-VibeASR-Signature"
MEETING_HEADER = "X-VibeASR-Meeting"


class Undelivered(ConnectionError):
    """The message names the webhook's host, and none of its path, which is often a secret."""


@dataclass(frozen=True)
class Webhook:
    """An address that takes minutes. Its path may be a secret, so it is never shown."""

    url: URL = field(repr=False)

    @classmethod
    def at(cls, url: str) -> "Webhook":
        parsed = URL(url.strip())
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise ValueError("a webhook's URL must look like https://host/path")
        return cls(parsed)

    async def post(self, minutes: Minutes, folder_name: str) -> None:
        # Word times would make a long meeting too large for many receivers.
        body = minutes.model_dump_json(exclude={"lines": {"__all__": {"words"}}}).encode()
        headers = {
            "Content-Type": "application/json",
            MEETING_HEADER: URL.build(path=folder_name).raw_path,
        }
        if secret := os.environ.get("VIBEASR_WEBHOOK_SECRET"):
            digest = hmac.new(secret.encode(), body, "sha256").hexdigest()
            headers[SIGNATURE_HEADER] = f"sha256={digest}"
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=30)) as session:
            for pause_s in (0.0, *RETRY_S):
                await asyncio.sleep(pause_s)
                try:
                    async with session.post(
                        self.url, data=body, headers=headers, allow_redirects=False
                    ) as response:
                        if response.status < 300:
                            return
                        cause = f"HTTP {response.status}"
                        if response.status < 500 and response.status not in (408, 429):
                            break
                except (aiohttp.ClientError, TimeoutError) as error:
                    cause = type(error).__name__
        raise Undelivered(f"the webhook at {self.url.origin()} did not take the minutes ({cause})")
