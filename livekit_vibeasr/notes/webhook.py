"""Posts minutes to a webhook, signed as the Standard Webhooks specification says."""

import base64
import hashlib
import hmac
import json
import os
import time
from dataclasses import dataclass, field

import aiohttp
from livekit.agents import APIError
from yarl import URL

from .minutes import Minutes

MEETING_HEADER = "X-VibeASR-Meeting"
_SECRET_PREFIX = "whsec_"


@dataclass(frozen=True)
class Webhook:
    """An address that takes minutes. Its path may be a secret, so it is never shown."""

    url: URL = field(repr=False)
    key: bytes = field(repr=False)

    @classmethod
    def at(cls, url: str) -> "Webhook":
        parsed = URL(url.strip())
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise ValueError("a webhook's URL must look like https://host/path")
        return cls(parsed, _key_of(os.environ.get("VIBEASR_WEBHOOK_SECRET", "")))

    async def post(self, minutes: Minutes, folder_name: str) -> None:
        """Make one attempt, and raise `APIError` if it fails."""
        # Word times would make a long meeting too large for many receivers.
        body = minutes.model_dump_json(exclude={"lines": {"__all__": {"words"}}}).encode()
        headers = {
            "Content-Type": "application/json",
            MEETING_HEADER: URL.build(path=folder_name).raw_path,
            **self._signed(_message_id(minutes, folder_name), body),
        }
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=30)) as session,
                session.post(self.url, data=body, headers=headers, allow_redirects=False) as reply,
            ):
                if reply.status < 300:
                    return
                cause = f"HTTP {reply.status}"
                retryable = reply.status >= 500 or reply.status in (408, 429)
        except (aiohttp.ClientError, TimeoutError) as error:
            cause, retryable = type(error).__name__, True
        message = f"the webhook at {self.url.origin()} did not take the minutes ({cause})"
        raise APIError(message, retryable=retryable)

    def _signed(self, message_id: str, body: bytes) -> dict[str, str]:
        sent_at = str(int(time.time()))
        headers = {"webhook-id": message_id, "webhook-timestamp": sent_at}
        if self.key:
            digest = hmac.digest(self.key, f"{message_id}.{sent_at}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"
        return headers


def _message_id(minutes: Minutes, folder_name: str) -> str:
    """Name one revision of one meeting, in the same way on every attempt and every worker.

    The content counts too. If a revision is posted and then lost with its worker's disk, the next
    gets its number, and must not be dropped as a repeat.
    """
    message = json.dumps((folder_name, minutes.revision, minutes.content()), sort_keys=True)
    return f"msg_{hashlib.sha256(message.encode()).hexdigest()[:32]}"


def _key_of(secret: str) -> bytes:
    """A secret in the specification's form is decoded. Any other is the key as it stands."""
    if not secret.startswith(_SECRET_PREFIX):
        return secret.encode()
    encoded = secret.removeprefix(_SECRET_PREFIX).strip().rstrip("=")
    try:
        if key := base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True):
            return key
    except ValueError:
        pass
    raise ValueError(f"VIBEASR_WEBHOOK_SECRET must have a key in base64 after {_SECRET_PREFIX}")
