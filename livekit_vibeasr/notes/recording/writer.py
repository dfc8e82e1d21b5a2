"""Carries a recording from the event loop to the disk, on a thread of its own."""

import asyncio
import errno
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable

from ...core.audio import to_samples, to_seconds
from ..store.folder import MeetingFolder
from ..store.schema import Record, Switch
from .takes import FolderAppender, TrackBlock

logger = logging.getLogger(__name__)

PERIOD_S = 0.4
RETRY_S = 5.0
MAX_QUEUED_SAMPLES = to_samples(1200)  # 58 MB: 24 s of fifty tracks
MAX_QUEUED_RECORDS = 100_000
RESERVE_BYTES = 20 * 2**20
"""Audio stops this short of a full disk, which leaves room for the journal and the minutes."""


class DiskWriter:
    """Queues audio and records for its thread. Adding never blocks and never raises.

    While the disk fails, audio is dropped and text waits.

    Args:
        on_trouble: Called on the event loop, with True when audio stops and False when it resumes.
    """

    def __init__(self, meeting: MeetingFolder, on_trouble: Callable[[bool], None]) -> None:
        self._meeting = meeting
        self._on_trouble = on_trouble
        self._loop = asyncio.get_running_loop()
        self._files = FolderAppender(meeting)
        self._lock = threading.Lock()
        self._blocks: list[TrackBlock] = []
        self._records: list[Record] = []
        self._num_samples = 0
        self._overflowed = False
        self._written_to = 0
        self._retry_at: float | None = None
        self._reported = False
        self._wake = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="vibeasr-recorder", daemon=True)
        self._thread.start()

    def add_audio(self, block: TrackBlock) -> None:
        with self._lock:
            if self._num_samples >= MAX_QUEUED_SAMPLES:
                self._overflowed = True
                return
            self._blocks.append(block)
            self._num_samples += len(block.pcm)
        if self._num_samples >= MAX_QUEUED_SAMPLES // 10:
            self._wake.set()  # Recordings are played faster than real time.

    def add_record(self, record: Record) -> None:
        with self._lock:
            if len(self._records) < MAX_QUEUED_RECORDS:
                self._records.append(record)

    async def aclose(self) -> None:
        self._closing = True
        self._wake.set()
        await asyncio.to_thread(self._thread.join)

    def _run(self) -> None:
        last = False
        while not last:
            self._wake.wait(PERIOD_S)
            self._wake.clear()
            last = self._closing
            with self._lock:
                blocks, records, overflowed = self._blocks, self._records, self._overflowed
                self._blocks, self._records, self._overflowed = [], [], False
                self._num_samples = 0
            self._files.note(records)
            for write, arguments in (
                (self._write_audio, (blocks, last or overflowed)),
                (self._files.flush_journal, ()),
            ):
                try:
                    write(*arguments)
                except OSError as error:
                    self._files.abandon_audio()
                    self._stop(error.strerror or type(error).__name__)
            if overflowed:
                self._stop("the disk is too slow", retry_s=0.0)

    def _write_audio(self, blocks: list[TrackBlock], finish: bool) -> None:
        if self._retry_at is not None:
            if not blocks or time.monotonic() < self._retry_at or self._free < 2 * RESERVE_BYTES:
                return
            self._retry_at = None
            self._files.note(
                [Switch(type="resumed", at_s=to_seconds(blocks[0].offset), cause="disk")]
            )
            self._loop.call_soon_threadsafe(self._on_trouble, False)
        if blocks and self._free < RESERVE_BYTES:
            self._files.finish_audio()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._files.write_audio(blocks)
        self._written_to = max([self._written_to, *(b.offset + len(b.pcm) for b in blocks)])
        if finish:
            self._files.finish_audio()

    @property
    def _free(self) -> int:
        return shutil.disk_usage(self._meeting.path).free

    def _stop(self, cause: str, retry_s: float | None = None) -> None:
        if self._retry_at is None:
            at_s = to_seconds(self._written_to)
            self._files.note([Switch(type="stopped", at_s=at_s, cause="disk")])
            self._loop.call_soon_threadsafe(self._on_trouble, True)
        self._retry_at = time.monotonic() + (RETRY_S if retry_s is None else retry_s)
        if not self._reported:
            self._reported = True
            logger.error(
                "Audio is not being saved in %s (%s). Captions go on, and recording resumes when "
                "the disk allows it",
                self._meeting.path,
                cause,
            )
