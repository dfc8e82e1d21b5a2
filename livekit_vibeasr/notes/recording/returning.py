"""Finds the meeting that an earlier bot was recording, and reopens it for the next.

A bot's meeting can go on for as long as it has no minutes. Whoever writes minutes ends it.
"""

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel, ValidationError

from ...core.audio import to_seconds
from ...core.protocol import MAX_UTTERANCE_SAMPLES
from ...core.transcript import EVERYONE, Gap
from ..store.folder import HEADER, JOURNAL, MeetingBusy, MeetingError, MeetingFolder
from ..store.journal import Journal
from ..store.reconcile import UNSAVED_S, read_recording
from ..store.schema import Header, Missed, Record, Switch
from ..store.store import Store, StoredMeeting
from ..store.threads import in_thread
from . import outages
from .callers import is_alias
from .writer import UNSAVED

logger = logging.getLogger(__name__)

RETURN_S = 15 * 60.0
"""How long a meeting waits for a bot, if nothing shows whether its room is still going."""
BUSY_S = 25.0
"""How long a bot waits for the last one to let go. A remote store's lease takes 20 s to run out."""
LISTING_S = 30.0
HASTY_LISTING_S = 2.0
"""Nothing is recorded during the search, so a bot that knows of no earlier one cuts it short."""
_LONGEST_UTTERANCE_S = to_seconds(MAX_UTTERANCE_SAMPLES)

HOLE = "the note-taker was out of the room"
LATER_PART = "this is a later part of the meeting: what came before is not in these minutes"


class Consent(BaseModel, frozen=True):
    """Who has opted out, and who holds a pause."""

    opted_out: frozenset[str] = frozenset()
    paused_by: frozenset[str] = frozenset()

    @classmethod
    def of(cls, journal: Journal) -> Self:
        last = {(each.cause, each.identity): each for each in journal.switches}
        stops = [each for each in last.values() if each.type == "stopped"]
        return cls(
            opted_out=frozenset(each.identity for each in stops if each.identity),
            paused_by=frozenset(who for each in stops for who in each.by or ()),
        )

    @property
    def is_full(self) -> bool:
        return not (self.opted_out or self.paused_by)

    def __or__(self, other: "Consent") -> "Consent":
        return Consent(
            opted_out=self.opted_out | other.opted_out, paused_by=self.paused_by | other.paused_by
        )


@dataclass(frozen=True)
class Interrupted:
    """A bot's meeting that has no minutes, as read without its lock. A bot may still have it."""

    key: str
    header: Header
    journal: Journal

    @classmethod
    def read(cls, store: Store, entry: StoredMeeting, room_name: str | None = None) -> Self | None:
        """Return None for any other kind of meeting, or for another room's if one is named."""
        if entry.has_minutes:
            return None
        try:
            header = Header.model_validate_json(store.read(entry.key, HEADER) or b"")
        except (ValidationError, PermissionError):
            return None
        if not header.bot or room_name not in (None, header.room_name):
            return None
        lines = (store.read(entry.key, JOURNAL) or b"").splitlines(keepends=True)
        return cls(entry.key, header, Journal.parse(lines))

    @property
    def idle_s(self) -> float:
        return time.time() - self.header.started_at.timestamp() - self.journal.end_s

    @property
    def is_recent(self) -> bool:
        return self.idle_s < RETURN_S

    def goes_on_as(self, header: Header, people: Collection[str]) -> bool:
        """A restart of LiveKit gives a room a new SID, but so does the next meeting in it."""
        old = self.header
        return old.room_name == header.room_name and (
            old.room_sid == header.room_sid
            or (
                self.is_recent
                and header.metadata in ({}, old.metadata)
                and any(identity in self.journal.names for identity in people)
            )
        )


async def find_interrupted(
    store: Store, bot: str | None, room_name: str | None = None, timeout_s: float = LISTING_S
) -> list[Interrupted]:
    """Return an agent name's meetings, oldest first. A store that does not answer has none."""

    def find() -> list[Interrupted]:
        found = (Interrupted.read(store, entry, room_name) for entry in store.entries())
        return [each for each in found if each and each.header.bot == bot]

    try:
        found = await asyncio.wait_for(asyncio.to_thread(find), timeout_s)
    except MeetingError:  # There is no directory until the first meeting.
        return []
    except OSError as error:
        logger.warning("%s was not searched for unfinished meetings: %r", store.location(), error)
        return []
    return sorted(found, key=lambda each: each.header.started_at)


@dataclass(frozen=True)
class Reopened:
    """A meeting that is held again, and how to go on with it.

    Attributes:
        hole: The gap that begins where the last bot stopped hearing.
        owed: Records that the last bot could not get into the journal.
    """

    meeting: MeetingFolder
    journal: Journal
    hole: Gap
    owed: list[Record]
    next_take: int

    @property
    def now_s(self) -> float:
        """Return the meeting's time, which never runs backwards, whatever this machine's does."""
        return max(time.time() - self.meeting.header.started_at.timestamp(), self.hole.end_s)

    @property
    def expected(self) -> set[str]:
        """Who had a microphone when the last bot stopped. A caller does not reconnect."""
        present = {who for who, visits in self.journal.visits.items() if visits[-1].left_s is None}
        return present & {e.identity for e in self.journal.takes if not is_alias(e.identity)}

    @property
    def callers(self) -> dict[str, str]:
        """The names that callers were given, by their stored identities."""
        names = self.journal.names.items()
        return {id: name for id, name in names if re.fullmatch(r"Caller \d+", name)}


async def go_on_with(
    store: Store, header: Header, people: Collection[str], *, may_reopen: bool, is_expected: bool
) -> tuple[Reopened | None, Consent | None]:
    """Return the room's meeting if it can be reopened, and its consent if there is one at all.

    Args:
        is_expected: An earlier bot is known to have been in the room.
    """
    timeout_s = LISTING_S if is_expected else HASTY_LISTING_S
    found = await find_interrupted(store, header.bot, header.room_name, timeout_s)
    found = [each for each in found if each.goes_on_as(header, people)]
    if not found:
        return None, None
    reopened = await _wait_to_reopen(store, found[-1].key) if may_reopen else None
    return reopened, Consent.of((reopened or found[-1]).journal)


async def _wait_to_reopen(store: Store, key: str) -> Reopened | None:
    """Return None if the meeting has been finished, or cannot be had."""
    deadline = time.monotonic() + BUSY_S
    while True:
        try:
            return await in_thread(_reopen, store, key)
        except (MeetingError, OSError) as error:
            is_busy = isinstance(error, MeetingBusy)
            if not is_busy or time.monotonic() > deadline:
                logger.warning("The meeting goes on in a new folder: %s", error)
                return None
        await asyncio.sleep(0.5)


def _reopen(store: Store, key: str) -> Reopened:
    if store.read(key, "minutes.json") is not None:
        raise MeetingError(f"{store.location(key)} has minutes")
    meeting = store.open(key)
    try:
        if (meeting.path / "minutes.json").exists() or not meeting.audio_path.exists():
            raise MeetingError(f"{meeting.location} has been finished")
        _cut_torn_line(meeting)
        if not meeting.unsaved_path.exists():
            with contextlib.suppress(OSError):  # The recording goes on while the disk is full.
                meeting.reserve_space()
        journal = meeting.read_journal()
        whole, recording = read_recording(meeting)
        owed: list[Record] = [take for take in whole.takes if take not in journal.takes]
        if unsaved := [gap for gap in journal.lost if gap.reason == UNSAVED]:
            owed += (
                Switch(type="stopped", at_s=unsaved[-1].start_s, cause="disk"),
                Missed.of(unsaved[-1]),
            )
        numbers = [take.number for take in whole.takes]
        numbers += (int(e.stem) for e in meeting.audio_path.glob("*.flac") if e.stem.isdecimal())
        hole = _hole(journal, recording.end_s)
        return Reopened(meeting, journal, hole, owed, max(numbers, default=-1) + 1)
    except BaseException:
        meeting.close()
        raise


def _cut_torn_line(meeting: MeetingFolder) -> None:
    """Half a record, left by a kill or a full disk, would spoil the next one."""
    with meeting.journal_path.open("r+b") as file:
        if not (data := file.read()).endswith(b"\n"):
            file.truncate(data.rfind(b"\n") + 1)


def _hole(journal: Journal, audio_end_s: float) -> Gap:
    """If the last bot knew that it had lost the room, the hole replaces the gap that says so."""
    end_s = max(journal.end_s, audio_end_s)
    # Where the disk took text but no audio, someone may have been in a long utterance.
    written_to_s = (final.end_s - _LONGEST_UTTERANCE_S for final in journal.finals)
    start_s = end_s if journal.has_ended else max(0.0, audio_end_s - UNSAVED_S, *written_to_s)
    for gap in journal.lost:
        is_last = gap.reason in (outages.GONE, outages.LEFT, outages.REMOVED) or (
            gap.reason in (outages.AWAY, HOLE) and gap.end_s >= start_s >= gap.start_s
        )
        if is_last:
            return Gap(EVERYONE, gap.start_s, end_s, "", HOLE)
    return Gap(EVERYONE, start_s, end_s, "", HOLE)
