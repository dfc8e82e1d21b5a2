"""Requests to a model server's offline model, which reads a whole file at once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import aiohttp
from livekit.agents import APIConnectionError, APIError, APIStatusError
from pydantic import ValidationError

from ..core.offline import MODELS_PATH, TRANSCRIPTIONS_PATH, ErrorReply, ModelList, Transcription
from .retry import FINAL_PASS, Backoff
from .servers import Endpoint

logger = logging.getLogger(__name__)

_TIMEOUT = aiohttp.ClientTimeout(connect=10, sock_read=4 * 3600)
_QUICK = aiohttp.ClientTimeout(total=30)

Reply = TypeVar("Reply", ModelList, Transcription)


async def list_models(endpoint: Endpoint) -> ModelList:
    return await _retrying(lambda: _request(endpoint, MODELS_PATH, None, ModelList))


async def transcribe_file(
    endpoint: Endpoint, file: Path, prompt: str, voices: bool
) -> Transcription:
    """Have the offline model read a FLAC file. `voices` asks for each segment's embedding."""

    async def attempt() -> Transcription:
        form = aiohttp.FormData({"prompt": prompt, "response_format": "diarized_json"})
        form.add_field("voices", "true" if voices else "false")
        with file.open("rb") as audio:
            form.add_field("file", audio, filename=file.name, content_type="audio/flac")
            return await _request(endpoint, TRANSCRIPTIONS_PATH, form, Transcription)

    try:
        return await _retrying(attempt)
    except APIStatusError as error:
        if not (voices and error.status_code == 400):
            raise
        logger.warning("Speaker labels will not be checked against voices: %s", error.message)
        return await transcribe_file(endpoint, file, prompt, voices=False)


async def _retrying(attempt: Callable[[], Awaitable[Reply]]) -> Reply:
    backoff = Backoff(FINAL_PASS)
    while True:
        try:
            return await attempt()
        except APIError as error:
            await asyncio.sleep(backoff.next_pause_s(error))


async def _request(
    endpoint: Endpoint, path: str, form: aiohttp.FormData | None, kind: type[Reply]
) -> Reply:
    server = f"the model server at {endpoint}"
    try:
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT if form else _QUICK) as session,
            session.request(
                "POST" if form else "GET",
                endpoint.at(path),
                data=form,
                headers=endpoint.headers,
                allow_redirects=False,
            ) as response,
        ):
            status, body = response.status, await response.read()
    except (aiohttp.ClientError, TimeoutError) as error:
        raise APIConnectionError(
            f"cannot reach {server} ({type(error).__name__}): start it with `vibeasr serve`"
        ) from None
    try:
        if status == 200:
            return kind.model_validate_json(body)
        cause = ErrorReply.model_validate_json(body).error.message
    except ValidationError:
        cause = (
            f"give its key in {endpoint.key_setting}" if status == 401 else "is it `vibeasr serve`?"
        )
    raise APIStatusError(
        f"{server} answered HTTP {status}: {cause}",
        status_code=status,
        retryable=status in (408, 429) or status >= 500,
    )
