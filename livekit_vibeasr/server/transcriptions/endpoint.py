"""Admits transcription jobs, gives each to a model, and cancels those whose client has gone."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from aiohttp import web

from ...core.audio import Pcm, to_waveform
from ...core.protocol import Segment
from ...engines.base import OfflineEngine, OfflineResult, Priority, SpeakerEmbedder
from ..refusal import Refusal, Rejection
from .live_model import LiveFileDecoder
from .replies import TranscriptionReply
from .upload import TranscriptionForm, read_upload

logger = logging.getLogger(__name__)

MAX_JOBS = 8
"""Each holds up to 173 MB of decoded audio."""
_POLL_S = 0.2


class TranscriptionEndpoint:
    """Handles `POST /v1/audio/transcriptions`, with at least one of the two models.

    Args:
        speaker_embedder: Returns the server's voice encoder. If there is none, it returns None
            or raises a `Refusal`.

    Attributes:
        num_jobs: The recordings that are being uploaded, waiting or running.
    """

    def __init__(
        self,
        offline: OfflineEngine | None,
        live: LiveFileDecoder | None,
        speaker_embedder: Callable[[], Awaitable[SpeakerEmbedder | None]],
    ) -> None:
        self.num_jobs = 0
        self._offline = offline
        self._live = live
        self._speaker_embedder = speaker_embedder
        self._offline_lock = asyncio.Lock()
        self._draining = False
        self._aborted = False

    async def handle(self, request: web.Request) -> web.Response:
        try:
            return await self._run_job(request)
        except Rejection as rejection:
            return rejection.response()
        except Exception as error:
            logger.exception("A transcription failed")
            message = f"the transcription failed ({type(error).__name__}): see the server's log"
            return Rejection(500, "engine_failed", message).response()

    async def drain(self) -> None:
        """Refuse new jobs, and wait for the present ones."""
        self._draining = True
        while self.num_jobs:
            await asyncio.sleep(_POLL_S)

    def abort(self) -> None:
        """Refuse new jobs, and answer the present ones with 503."""
        self._draining = self._aborted = True

    async def _run_job(self, request: web.Request) -> web.Response:
        stopping = Rejection(503, "stopping", "the server is stopping: send it to another replica")
        if self._draining:
            raise stopping
        if self.num_jobs >= MAX_JOBS:
            message = f"the server holds its limit of {MAX_JOBS} recordings: try again later"
            raise Rejection(429, "at_capacity", message)
        self.num_jobs += 1
        job = asyncio.create_task(self._transcribe(request))
        try:
            # aiohttp does not tell a handler that its client has gone, so this polls.
            while not job.done() and request.transport is not None and not self._aborted:
                await asyncio.wait([job], timeout=_POLL_S)
        finally:
            self.num_jobs -= 1
            job.cancel()
            await asyncio.wait([job])
        if job.cancelled():
            raise stopping
        return job.result()

    async def _transcribe(self, request: web.Request) -> web.Response:
        form, speakers = await read_upload(request)
        embedder = await self._require_embedder() if form.voices else None
        segments: list[Segment] = []
        pieces: list[Segment] = []
        unfinished: list[range] = []
        for pcm, damage in speakers:
            model, result = await self._decode(form, pcm)
            own = _label_after(result.segments, segments) if len(speakers) > 1 else result.segments
            segments += own
            unfinished += (*result.unfinished, *damage)
            if embedder:
                pieces += await _embed_voices(own, pcm, embedder)
        in_order = tuple(sorted(set(unfinished), key=lambda samples: samples.start))
        num_samples = max(len(speaker.pcm) for speaker in speakers)
        reply = TranscriptionReply(
            form, model, num_samples, OfflineResult(tuple(segments), in_order)
        )
        if embedder:
            reply.add_voices(embedder, pieces)
        return await asyncio.to_thread(reply.response)

    async def _decode(self, form: TranscriptionForm, pcm: Pcm) -> tuple[str, OfflineResult]:
        """Use the offline model if there is one, unless the request names the live model."""
        live, offline = self._live, self._offline
        if live and (offline is None or form.model == live.info.name != offline.name):
            return live.info.name, await live.transcribe(pcm, form)
        assert offline is not None
        async with self._offline_lock:
            audio = await asyncio.to_thread(to_waveform, pcm)
            return offline.name, await offline.transcribe(audio, form.context)

    async def _require_embedder(self) -> SpeakerEmbedder:
        try:
            embedder = await self._speaker_embedder()
        except Refusal as refusal:
            raise Rejection(400, "unsupported", str(refusal), "voices") from None
        if embedder is None:
            message = "this server cannot tell voices apart: leave out `voices`"
            raise Rejection(400, "unsupported", message, "voices")
        return embedder


def _label_after(segments: Sequence[Segment], earlier: Sequence[Segment]) -> tuple[Segment, ...]:
    """Give one channel's segments labels that no earlier channel has."""
    first = 1 + max((segment.label or 0 for segment in earlier), default=-1)
    return tuple(each.model_copy(update={"label": first + (each.label or 0)}) for each in segments)


async def _embed_voices(
    segments: Sequence[Segment], pcm: Pcm, embedder: SpeakerEmbedder
) -> list[Segment]:
    """Embed one segment at a time, so that live streams can use the encoder in between."""
    pieces: list[Segment] = []
    for segment in segments:
        clip = to_waveform(pcm[segment.start : segment.end])
        if len(clip):
            shifted = segment.shifted(-segment.start)
            found = await embedder.annotate([shifted], clip, Priority.OFFLINE)
            pieces += (piece.shifted(segment.start) for piece in found)
        else:
            pieces.append(segment)
    return pieces
