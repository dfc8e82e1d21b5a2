"""A LiveKit LLM for any OpenAI-compatible server. Import this module on the main thread."""

from typing import Any

import openai
from livekit.agents import NOT_GIVEN, NotGivenOr
from livekit.agents.llm import LLM
from livekit.plugins import openai as plugin
from openai.types import ReasoningEffort
from yarl import URL

_PLAIN_HEADERS = {"accept", "accept-encoding", "content-length", "content-type", "host"}


def openai_llm(
    url: str, model: str, api_key: str | None = None, *, thinking: bool = True
) -> LLM[Any]:
    """Return an LLM that sends `api_key`, and no other credential, to `url` and nowhere else.

    Args:
        url: What comes before /chat/completions, such as http://localhost:11434/v1. A query,
            such as Azure's api-version, goes with every request.
        thinking: False asks a thinking model to answer at once, with a `reasoning_effort` of
            "none". Some servers refuse that for other models.

    Raises:
        ValueError: The URL, the model's name or the key cannot be used.
    """
    if not model.strip():
        raise ValueError("name the model that the LLM's server should use")
    return _ClosingLLM(model.strip(), openai_client(url, api_key), thinking)


def openai_client(url: str, api_key: str | None, service: str = "LLM") -> openai.AsyncOpenAI:
    """Return the client behind `openai_llm`, which also suits a TTS."""
    base = URL(url.strip())
    if base.scheme not in ("http", "https") or not base.host or base.user or base.password:
        raise ValueError(
            f"the {service}'s URL must look like http://host:port/v1, with no password in it"
        )
    key = (api_key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ValueError(f"the {service}'s key has a character that no HTTP header can hold")
    is_azure = "api-version" in base.query or base.host.endswith(".azure.com")

    async def send_only_our_key(request: Any) -> None:
        # The libraries add what they find in OPENAI_* and LIVEKIT_WORKER_TOKEN, whatever the host.
        for name in set(request.headers) - _PLAIN_HEADERS - {"user-agent"}:
            del request.headers[name]
        if key:
            request.headers["authorization"] = f"Bearer {key}"
        if key and is_azure:
            request.headers["api-key"] = key

    return openai.AsyncOpenAI(
        base_url=str(base.with_query(None)).rstrip("/").removesuffix("/chat/completions"),
        default_query=dict(base.query),
        api_key="set-by-the-hook",
        max_retries=0,  # Its callers retry.
        http_client=openai.DefaultAsyncHttpxClient(
            follow_redirects=False, event_hooks={"request": [send_only_our_key]}
        ),
    )


class _ClosingLLM(plugin.LLM):
    """Closes its client, which the plugin does only for a client that it made itself."""

    def __init__(self, model: str, client: openai.AsyncOpenAI, thinking: bool) -> None:
        effort: NotGivenOr[ReasoningEffort] = NOT_GIVEN if thinking else "none"
        super().__init__(model=model, client=client, reasoning_effort=effort)
        self._close_client = client.close

    async def aclose(self) -> None:
        await super().aclose()
        await self._close_client()
