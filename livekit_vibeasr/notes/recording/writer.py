"""Carries a recording from the event loop to the disk, on a thread of its own."""

import asyncio
import contextlib
import errno
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable
from typing import Literal

from ...core.audio import to_samples, to_seconds
from ...core.transcript import EVERYONE, Gap
from ..store.folder import MeetingFolder
from ..store.schema import Missed, Record, Said, Switch
from .takes import FolderAppender, TrackBlock

logger = logging.getLogger(__name__)

PERIOD_S = 0.4
RETRY_S = 5.0
MAX_QUEUED_SAMPLES = to_samples(1200)  # 58 MB: 24 s of fifty tracks
MAX_QUEUED_RECORDS = 100_000
RESERVE_BYTES = 20 * 2**20
"""Audio stops this short of a full disk, which leaves room for the journal and the minutes."""

UNSAVED = "the note-taker's disk was full or failing"

Saving = Literal["all", "text", "nothing"]


class DiskWriter:
    """Queues audio and records for its thread. Adding never blocks and never raises.

    While the disk fails, audio is dropped and text waits. Until the text is written, space that
    was reserved at the start says that it is missing.

    Args:
        on_change: Called on the event loop with what is being saved, when that changes.
        first_take, from_s: Where to go on, in a meeting that another bot began.
    """

    def __init__(
        self,
        meeting: MeetingFolder,
        on_change: Callable[[Saving], None],
        first_take: int = 0,
        from_s: float | None = None,
    ) -> None:
        self._meeting = meeting
        self._on_change = on_change
        self._saving: Saving = "all"
        self._unsaved_from_s = from_s
        self._heard_to_s = from_s or 0.0
        self._loop = asyncio.get_running_loop()
        self._files = FolderAppender(meeting, first_take)
        self._lock = threading.Lock()
        self._blocks: list[TrackBlock] = []
        self._records: list[Record] = []
        self._num_samples = 0
        self._overflowed = False
        self._written_to = to_samples(self._heard_to_s)
        self._retry_at: float | None = None
        self._reported = self._journal_fails = False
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
                (self._flush_journal, ()),
            ):
                try:
                    write(*arguments)
                except OSError as error:
                    self._files.abandon_audio()
                    self._stop(error.strerror or type(error).__name__)
            if overflowed:
                self._stop("the disk is too slow", retry_s=0.0)
            with contextlib.suppress(OSError):  # The journal then has no end, which is a gap too.
                self._account_for(blocks, records, last)
            self._report_change()

    def _account_for(self, blocks: list[TrackBlock], records: list[Record], last: bool) -> None:
        """Keep a gap on disk for as long as the journal cannot be written."""
        ends = [record for record in records if record.type == "ended"]
        since_s = self._heard_to_s if self._unsaved_from_s is None else self._unsaved_from_s
        heard = (to_seconds(block.offset + len(block.pcm)) for block in blocks)
        self._heard_to_s = max([self._heard_to_s, *heard, *(end.at_s for end in ends)])
        if self._journal_fails:
            starts = (record.start_s for record in records if isinstance(record, Said | Missed))
            self._unsaved_from_s = since_s = min([since_s, *starts])
            gap = Gap(EVERYONE, since_s, self._heard_to_s, "", UNSAVED, audio_lost=True)
            stop = Switch(type="stopped", at_s=since_s, cause="disk")
            self._meeting.note_unsaved([stop, Missed.of(gap), *ends])
        elif last:
            self._meeting.unsaved_path.unlink(missing_ok=True)
        elif self._unsaved_from_s is not None:
            self._unsaved_from_s = None
            self._meeting.note_unsaved([])

    def _flush_journal(self) -> None:
        self._journal_fails = True
        self._files.flush_journal()
        self._journal_fails = False

    def _report_change(self) -> None:
        saving: Saving = "all" if self._retry_at is None else "text"
        if self._journal_fails:
            saving = "nothing"
        if saving != self._saving:
            self._saving = saving
            self._loop.call_soon_threadsafe(self._on_change, saving)

    def _write_audio(self, blocks: list[TrackBlock], finish: bool) -> None:
        if self._retry_at is not None:
            if not blocks or time.monotonic() < self._retry_at or self._free < 2 * RESERVE_BYTES:
                return
            self._retry_at = None
            self._files.note(
                [Switch(type="resumed", at_s=to_seconds(blocks[0].offset), cause="disk")]
            )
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
        self._retry_at = time.monotonic() + (RETRY_S if retry_s is None else retry_s)
        if not self._reported:
            self._reported = True
            logger.error(
                "Audio is not being saved in %s (%s). Captions go on, and recording resumes when "
                "the disk allows it",
                self._meeting.path,
                cause,
            )
