"""Queues recordings for the offline model, and gives up those that nobody waits for."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace

from aiohttp import web

from ...core.audio import Waveform, to_waveform
from ...core.protocol import Segment
from ...engines.base import OfflineEngine, OfflineResult, Priority, SpeakerEmbedder
from ..refusal import Refusal
from .rejection import Rejection
from .replies import describe, respond
from .upload import read_upload

logger = logging.getLogger(__name__)

MAX_JOBS = 8
"""One runs and the others wait, each holding up to 173 MB of decoded audio."""
_POLL_S = 0.2


class Transcriptions:
    """Handles `POST /v1/audio/transcriptions`.

    Args:
        speaker_embedder: Gives the server's voice encoder, or None or a `Refusal` if it has none.
    """

    def __init__(
        self,
        engine: OfflineEngine | None,
        speaker_embedder: Callable[[], Awaitable[SpeakerEmbedder | None]],
    ) -> None:
        self._engine = engine
        self._speaker_embedder = speaker_embedder
        self._jobs: set[asyncio.Task[web.Response]] = set()
        self._turn = asyncio.Lock()
        self._stopping = False

    @property
    def num_jobs(self) -> int:
        """Those being uploaded, waiting or running."""
        return len(self._jobs)

    async def handle(self, request: web.Request) -> web.Response:
        try:
            return await self._attend(request, self._admit())
        except Rejection as rejection:
            return rejection.response()
        except Exception as error:
            logger.exception("An offline transcription failed")
            message = f"the transcription failed ({type(error).__name__}): see the server's log"
            return Rejection(500, "engine_failed", message).response()

    async def drain(self) -> None:
        """Refuse new jobs, and wait for the present ones."""
        self._stopping = True
        if self._jobs:
            await asyncio.wait(self._jobs)

    def abort(self) -> None:
        self._stopping = True
        for job in self._jobs:
            job.cancel()

    def _admit(self) -> OfflineEngine:
        if self._engine is None:
            message = "this server has no offline model: start it with --offline-model"
            raise Rejection(404, "model_not_found", message, "model")
        if self._stopping:
            raise _stopping()
        if len(self._jobs) >= MAX_JOBS:
            message = f"the server holds its limit of {MAX_JOBS} recordings: try again later"
            raise Rejection(429, "at_capacity", message)
        return self._engine

    async def _attend(self, request: web.Request, engine: OfflineEngine) -> web.Response:
        job = asyncio.create_task(self._transcribe(request, engine))
        self._jobs.add(job)
        try:
            # aiohttp lets a handler run on after its client has gone, and does not tell it.
            while not job.done() and request.transport is not None:
                await asyncio.wait([job], timeout=_POLL_S)
        finally:
            job.cancel()
            self._jobs.discard(job)
            await asyncio.wait([job])
        if job.cancelled():
            raise _stopping()
        return job.result()

    async def _transcribe(self, request: web.Request, engine: OfflineEngine) -> web.Response:
        options, pcm = await read_upload(request)
        embedder = await self._require_embedder() if options.voices else None
        async with self._turn:
            audio = await asyncio.to_thread(to_waveform, pcm)
            transcript = await engine.transcribe(audio, options.prompt.strip())
            result = describe(transcript, len(pcm), engine.name)
            if embedder:
                voiced = await _add_voices(transcript, audio, embedder)
                pieces = describe(voiced, len(pcm), engine.name).segments
                result = result.model_copy(
                    update={"segments": pieces, "voice_encoder": embedder.name}
                )
        return await asyncio.to_thread(respond, result, options.response_format)

    async def _require_embedder(self) -> SpeakerEmbedder:
        try:
            embedder = await self._speaker_embedder()
        except Refusal as refusal:
            raise Rejection(400, "unsupported", str(refusal), "voices") from None
        if embedder is None:
            message = "this server cannot tell voices apart: leave out `voices`"
            raise Rejection(400, "unsupported", message, "voices")
        return embedder


async def _add_voices(
    transcript: OfflineResult, audio: Waveform, embedder: SpeakerEmbedder
) -> OfflineResult:
    """Go a segment at a time: its words stay within its times, and live streams get between."""
    pieces: list[Segment] = []
    for segment in transcript.segments:
        clip = audio[segment.start : segment.end]
        if len(clip):
            found = await embedder.annotate(
                [segment.shifted(-segment.start)], clip, Priority.OFFLINE
            )
            pieces += (piece.shifted(segment.start) for piece in found)
        else:
            pieces.append(segment)
    return replace(transcript, segments=tuple(pieces))


def _stopping() -> Rejection:
    return Rejection(503, "stopping", "the server is stopping: send it to another replica")
