"""Asks a model server's offline model for a part's words."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import TypeVar

import aiohttp
import numpy as np
from livekit.agents import APIConnectionError, APIError, APIStatusError
from pydantic import ValidationError

from ...core.audio import to_samples
from ...core.offline import MODELS_PATH, TRANSCRIPTIONS_PATH, ErrorReply, ModelList, Transcription
from ...stt.options import Endpoint
from ..folder.audio import Reader
from ..folder.flac import Encoder
from ..folder.meeting import open_private
from ..threads import in_thread
from .plan import Part

logger = logging.getLogger(__name__)

RETRY_S = (1.0, 2.0, 5.0, 10.0, 15.0)
MAX_QUEUED_S = 3600.0
"""How long to keep asking a server whose queue is full of other meetings."""
_TIMEOUT = aiohttp.ClientTimeout(connect=10, sock_read=4 * 3600)
_QUICK = aiohttp.ClientTimeout(total=30)

T = TypeVar("T")


async def retrying(attempt: Callable[[], Awaitable[T]]) -> T:
    """Ride out a server's restart, which takes about half a minute, and a full queue."""
    pauses, queued_s = iter(RETRY_S), 0.0
    while True:
        try:
            return await attempt()
        except APIError as error:
            if getattr(error, "status_code", None) == 429 and queued_s < MAX_QUEUED_S:
                pause_s: float | None = RETRY_S[-1]
                queued_s += RETRY_S[-1]
            else:
                pause_s = next(pauses, None) if error.retryable else None
            if pause_s is None:
                raise
        await asyncio.sleep(pause_s)


async def offline_model(endpoint: Endpoint) -> str | None:
    """Return the name of the server's offline model, if it has one."""
    reply = await retrying(lambda: _request(endpoint, MODELS_PATH, None, ModelList))
    return reply.offline


async def transcribe(endpoint: Endpoint, file: Path, prompt: str, voices: bool) -> Transcription:
    async def attempt() -> Transcription:
        form = aiohttp.FormData({"prompt": prompt, "response_format": "diarized_json"})
        form.add_field("voices", "true" if voices else "false")
        with file.open("rb") as audio:
            form.add_field("file", audio, filename=file.name, content_type="audio/flac")
            return await _request(endpoint, TRANSCRIPTIONS_PATH, form, Transcription)

    try:
        return await retrying(attempt)
    except APIStatusError as error:
        if not (voices and error.status_code == 400):
            raise
        logger.warning("Speaker labels will not be checked against voices: %s", error.message)
        return await transcribe(endpoint, file, prompt, voices=False)


@asynccontextmanager
async def encoded(reader: Reader, part: Part, directory: Path) -> AsyncIterator[Path]:
    """A part's audio as a file, since an hour of it would double the bot's memory."""
    path = directory / "part.flac"
    try:
        with closing(_write(reader, part, path)) as steps:
            while await in_thread(next, steps, False):
                pass
        yield path
    finally:
        await in_thread(path.unlink, missing_ok=True)


def _write(reader: Reader, part: Part, path: Path) -> Generator[bool, None, None]:
    """Works in short steps, so that the pass can be cancelled between them."""
    encoder = Encoder()
    with open(path, "wb", opener=open_private) as file:
        file.write(encoder.header)
        for index, piece in enumerate(part.pieces):
            file.write(encoder.encode(np.zeros(to_samples(part.space_s) if index else 0, np.int16)))
            for pcm in reader.pieces(piece.track, piece.start_s, piece.end_s):
                file.write(encoder.encode(pcm))
                yield True
        encoder.finish(file)


Reply = TypeVar("Reply", ModelList, Transcription)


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
        cause = "give its key in VIBEASR_API_KEY" if status == 401 else "is it `vibeasr serve`?"
    raise APIStatusError(
        f"{server} answered HTTP {status}: {cause}",
        status_code=status,
        retryable=status == 429 or status >= 500,
    )
