"""Plays tracks through a `RoomListener`, for `transcribe` and `demo`."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from livekit.agents import APIError

from ..core.audio import to_seconds
from ..core.transcript import Gap, Utterance
from ..notes.pending import check_final
from ..notes.store.folder import check_unused
from ..notes.store.store import open_store
from ..notes.taker import NoteTaker
from ..private import server_for
from ..room.events import TrackError
from ..room.listener import RoomListener
from ..room.track import logger as track_logger
from ..stt import STT
from . import terminal
from .captions import Captions
from .formats import Format, clock
from .tracks import FileTrack


class Incomplete(ValueError):
    """Some of the speech has no text, or its minutes have not reached their store."""


@dataclass
class FilePlayback:
    """One run of files as a meeting. It collects the finals and gaps, and prints them.

    Attributes:
        folder: Where to record the meeting and write its minutes, if anywhere.
        started_at: The minutes' date. By default, now.
    """

    tracks: Sequence[FileTrack]
    realtime: bool
    output: Format = Format.TEXT
    folder: Path | None = None
    title: str | None = None
    started_at: datetime | None = None
    finals: list[Utterance] = field(default_factory=list, init=False)
    gaps: list[Gap] = field(default_factory=list, init=False)
    _printed: bool = field(default=False, init=False)
    _warnings: set[str] = field(default_factory=set, init=False)

    def transcribe(
        self,
        *,
        url: str | None,
        model: str | None,
        voice_model: str | None = None,
        **stt_options: Any,
    ) -> None:
        """Print the transcript. After a failure or Ctrl-C, print what has been heard."""
        server = server_for(url, model, offline=self.folder is not None, voice_model=voice_model)
        STT(url=url, **stt_options)  # This refuses a bad option before a model is loaded.
        if self.folder:
            check_unused(self.folder)
            open_store(self.folder).check()
        with server:
            stt = STT(url=url, interim_results=self.realtime, **stt_options)
            stt.options = replace(stt.options, whole_utterances=not self.realtime)
            try:
                # Each track would log its own gaps and errors. This class reports them once.
                with terminal.muting(track_logger):
                    asyncio.run(self._run(stt))
            except BaseException as error:
                if self.finals:
                    self._print()
                if isinstance(error, APIError):
                    raise Incomplete(error.message) from error
                raise
        self._check_complete()

    async def _run(self, stt: STT) -> None:
        listener = RoomListener(stt)
        async with contextlib.aclosing(NoteTaker(listener, title=self._title)) as taker:
            if self.folder:
                await taker.start(folder=self.folder, started_at=self.started_at)
            await self._play(listener)
            self._print()
            if minutes := await taker.write_minutes():
                where = str(self.folder).replace(":/", "://", 1)  # A `Path` drops a URL's slash.
                if "://" in where and taker.folder and taker.folder.exists():
                    raise Incomplete(f"the minutes are in {taker.folder}, but not yet in {where}")
                terminal.say(f"The minutes are in {where}: open minutes.html")
                check_final(minutes)

    async def _play(self, listener: RoomListener) -> None:
        with Captions(self._duration_s(), self.output if self._prints_live else None) as captions:
            listener.on("audio", lambda audio: captions.advance_to(to_seconds(audio.offset)))
            listener.on("gap", self.gaps.append)
            listener.on("error", self._warn)
            following = asyncio.create_task(self._follow(aiter(listener), captions))
            recordings = {track.speaker: track for track in self.tracks}
            playing = asyncio.create_task(listener.play(recordings, realtime=self.realtime))
            # Stop playing if printing fails, as it does when standard output is closed.
            following.add_done_callback(lambda _: playing.cancel())
            try:
                await playing
            finally:
                for gap in (gap for track in self.tracks for gap in track.gaps()):
                    listener.emit("gap", gap)
                await listener.aclose()
                await following

    async def _follow(self, utterances: AsyncIterable[Utterance], captions: Captions) -> None:
        async for utterance in utterances:
            if utterance.is_final:
                self.finals.append(utterance)
            captions.show(utterance)

    def _warn(self, trouble: TrackError) -> None:
        if trouble.error.message not in self._warnings:
            self._warnings.add(trouble.error.message)
            terminal.say(f"Trying again: {trouble.error.message}", "yellow")

    @property
    def _title(self) -> str | None:
        return self.title or (self.folder.absolute().name if self.folder else None)

    @property
    def _prints_live(self) -> bool:
        return self.realtime and self.output.is_by_line

    def _duration_s(self) -> float | None:
        return max(track.stated_end_s for track in self.tracks) or None

    def _print(self) -> None:
        if not self._prints_live and not self._printed:
            self._printed = True
            session_id = self.tracks[0].path.name.partition(".")[0].encode(errors="replace")
            print(self.output.render(self.finals, session_id.decode()), end="", flush=True)

    def _check_complete(self) -> None:
        if self.gaps:
            gap = min(self.gaps, key=lambda each: each.start_s)
            others = len(self.gaps) - 1
            more = f", and in {others} more place{'s' * (others > 1)}" if others else ""
            raise Incomplete(
                f"the transcript is incomplete: {gap.speaker.name} has no text at "
                f"{clock(gap.start_s)}, as {gap.reason}{more}"
            )
