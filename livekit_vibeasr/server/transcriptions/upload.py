"""Reads a request's form and its audio, within the limits."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import Any, BinaryIO, Literal, cast

import numpy as np
from aiohttp import web
from aiohttp.http import HttpProcessingError
from pydantic import Field, ValidationError

from ...core.audio import Pcm, to_samples
from ...core.offline import MAX_DURATION_S, MAX_PROMPT_CHARS, MAX_UPLOAD_BYTES, ResponseFormat
from ...core.protocol import Message
from ...media import AudioFileError, read_audio
from .rejection import Rejection


class Options(Message):
    """OpenAI's other fields are ignored: there is one model, and it has no such settings."""

    prompt: str = Field(default="", max_length=MAX_PROMPT_CHARS)
    response_format: ResponseFormat = "json"
    voices: bool = False
    stream: Literal["false"] = "false"


async def read_upload(request: web.Request) -> tuple[Options, Pcm]:
    form = await _read_form(request)
    with contextlib.ExitStack() as files:
        for field in form.values():
            if isinstance(field, web.FileField):
                files.enter_context(field.file)
        options = _read_options(form)
        if not isinstance(upload := form.get("file"), web.FileField):
            message = "send the audio as a multipart form's `file`, with a file name"
            raise Rejection(400, "missing_file", message, "file")
        return options, await asyncio.to_thread(_decode, cast(BinaryIO, upload.file))


async def _read_form(request: web.Request) -> Mapping[str, Any]:
    too_large = Rejection(
        413,
        "file_too_large",
        f"the upload is over {MAX_UPLOAD_BYTES // 2**20} MiB: send the audio alone, or as FLAC",
        "file",
    )
    if (request.content_length or 0) > MAX_UPLOAD_BYTES:
        raise too_large
    try:
        return await request.clone(client_max_size=MAX_UPLOAD_BYTES).post()
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except (ValueError, LookupError, HttpProcessingError, ConnectionError):
        raise Rejection(400, "bad_form", "the body is not a whole multipart form") from None


def _read_options(form: Mapping[str, Any]) -> Options:
    try:
        return Options.model_validate(dict(form))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = str(error["loc"][0])
        raise Rejection(400, "bad_value", f"{name}: {error['msg']}", name) from None


def _decode(file: BinaryIO) -> Pcm:
    pieces, num_samples = [], 0
    try:
        for piece in read_audio(file):
            pieces.append(piece)
            num_samples += len(piece)
            if num_samples > to_samples(MAX_DURATION_S):
                message = f"the audio is over {MAX_DURATION_S // 60} minutes: split it at a pause"
                raise Rejection(413, "audio_too_long", message, "file")
    except AudioFileError as error:
        raise Rejection(400, "bad_audio", str(error), "file") from None
    return np.concatenate(pieces)
