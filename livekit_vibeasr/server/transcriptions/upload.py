"""Reads a request's form and its audio, within the limits."""

import asyncio
import contextlib
import itertools
import math
from collections.abc import AsyncIterator
from typing import Annotated, Any, BinaryIO, Literal, NamedTuple, cast

import numpy as np
from aiohttp import web
from aiohttp.http import HttpProcessingError
from multidict import MultiDictProxy
from pydantic import Field, ValidationError

from ...core.audio import Pcm, to_samples
from ...core.offline import MAX_DURATION_S, MAX_PROMPT_CHARS, MAX_UPLOAD_BYTES, ResponseFormat
from ...core.protocol import Keyterms, Message
from ...media import AudioFileError, read_speakers
from ..refusal import Rejection

IDLE_TIMEOUT_S = 20.0
MIN_BYTES_PER_S = 4096
"""An upload ends once it has fallen `IDLE_TIMEOUT_S` behind this rate."""
_CHECK_S = 0.2
_NO_AUDIO: Pcm = np.zeros(0, np.int16)


class TranscriptionForm(Message):
    """A request's fields, without its file. Those of OpenAI's that are not here are ignored."""

    model: str = ""
    prompt: str = Field(default="", max_length=MAX_PROMPT_CHARS)
    keywords: Keyterms = ()
    language: str = Field(default="", max_length=35)
    languages: tuple[Annotated[str, Field(max_length=35)], ...] = ()
    response_format: ResponseFormat = "json"
    timestamp_granularities: tuple[Literal["segment", "word"], ...] = ()
    stream: bool = False
    voices: bool = False

    @property
    def spoken_language(self) -> str:
        """Empty unless the request names exactly one."""
        return self.language or (self.languages[0] if len(self.languages) == 1 else "")

    @property
    def context(self) -> str:
        """The prompt and the keywords as one text."""
        return ", ".join(filter(None, [self.prompt.strip(), *self.keywords]))

    @property
    def wants_word_times(self) -> bool:
        return self.response_format == "verbose_json" and "word" in self.timestamp_granularities


class UploadedAudio(NamedTuple):
    """The sound of one of a file's speakers, and the samples at which the file is damaged."""

    pcm: Pcm
    damage: list[range]


async def read_upload(request: web.Request) -> tuple[TranscriptionForm, list[UploadedAudio]]:
    async with _timing_out_stalls(request):
        form = await _read_form(request)
    with contextlib.ExitStack() as files:
        for field in form.values():
            if isinstance(field, web.FileField):
                files.enter_context(field.file)
        fields = _read_fields(form)
        if not isinstance(upload := form.get("file"), web.FileField):
            message = "send the audio as a multipart form's `file`, with a file name"
            raise Rejection(400, "missing_file", message, "file")
        return fields, await asyncio.to_thread(_decode, cast(BinaryIO, upload.file))


@contextlib.asynccontextmanager
async def _timing_out_stalls(request: web.Request) -> AsyncIterator[None]:
    """Bytes that arrive move the deadline on, but never beyond `IDLE_TIMEOUT_S` from now."""
    loop = asyncio.get_running_loop()
    next_check: asyncio.Handle

    def check(deadline: float, counted_bytes: int) -> None:
        nonlocal next_check
        num_bytes = request.content.total_bytes
        earned_s = (num_bytes - counted_bytes) / MIN_BYTES_PER_S
        deadline = min(deadline + earned_s, loop.time() + IDLE_TIMEOUT_S)
        if deadline <= loop.time() and not request.content.is_eof():
            timeout.reschedule(0)
        else:
            next_check = loop.call_later(_CHECK_S, check, deadline, num_bytes)

    next_check = loop.call_soon(check, math.inf, 0)
    try:
        async with asyncio.timeout(None) as timeout:
            yield
    except TimeoutError:
        message = (
            f"the upload stopped for {IDLE_TIMEOUT_S:.0f} s, or stayed under "
            f"{MIN_BYTES_PER_S // 1024} KiB/s: send it again"
        )
        raise Rejection(408, "upload_timeout", message, "file") from None
    finally:
        next_check.cancel()


async def _read_form(request: web.Request) -> MultiDictProxy[Any]:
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


def _read_fields(form: MultiDictProxy[Any]) -> TranscriptionForm:
    fields = dict(form)
    for name in ("keywords", "languages", "timestamp_granularities"):
        fields[name] = form.getall(f"{name}[]", []) + form.getall(name, [])
    try:
        return TranscriptionForm.model_validate(fields)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = str(error["loc"][0])
        raise Rejection(400, "bad_value", f"{name}: {error['msg']}", name) from None


def _decode(file: BinaryIO, split: bool | None = None) -> list[UploadedAudio]:
    """Speakers whose audio together is over the limit are mixed into one."""
    try:
        speakers = read_speakers(file, split=split)
    except AudioFileError as error:
        raise Rejection(400, "bad_audio", str(error), "file") from None
    pieces: list[list[Pcm]] = [[_NO_AUDIO] for _ in speakers]
    num_samples = 0
    for blocks in itertools.zip_longest(*speakers, fillvalue=_NO_AUDIO):
        for own, block in zip(pieces, blocks, strict=True):
            own.append(block)
            num_samples += len(block)
        if num_samples > to_samples(MAX_DURATION_S):
            if len(speakers) == 1:
                message = f"the audio is over {MAX_DURATION_S // 60} minutes: split it at a pause"
                raise Rejection(413, "audio_too_long", message, "file")
            pieces.clear()
            file.seek(0)
            return _decode(file, split=False)
    if not num_samples:
        raise Rejection(400, "bad_audio", "the file has no sound that can be read", "file")
    return [
        UploadedAudio(np.concatenate(own), [range(*map(to_samples, s)) for s in speaker.damage])
        for own, speaker in zip(pieces, speakers, strict=True)
    ]
