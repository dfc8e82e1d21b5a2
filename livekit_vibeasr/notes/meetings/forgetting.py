"""Erases a person from stored meetings, in steps that any later run finishes.

1. Each meeting gets a forgetting.json with its new contents. From then on nothing else may use it.
2. Its files are replaced by those contents, and its folder is renamed if that holds the name.
3. The indexes are purged, and only then does forgetting.json go.
"""

import contextlib
import hashlib
import itertools
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from ...core.text import find_phrase, loose_keys
from ...files import write_files
from ..delivery import publish
from ..minutes.corrections import is_participant, microphone_of
from ..store.folder import FORGETTING, HEADER, JOURNAL, LOCK, MeetingError, MeetingFolder, new_path
from ..store.journal import encode
from ..store.schema import Stored
from ..store.store import Store, locate
from .erasure import Erasure, plan_erasure
from .index import ListedMeeting, MeetingIndex
from .person import ErasedPerson
from .removal import Removal, describe
from .silencing import silence

_KEPT = {
    *(HEADER, JOURNAL, FORGETTING, "final.json", "state.json", "audio", LOCK),
    *(f"minutes.{suffix}" for suffix in ("json", "md", "html")),
    *(f"transcript.{suffix}" for suffix in ("seglst.json", "srt", "vtt")),
}
_REMOVED = "earlier", "progress", "unsaved.jsonl", "*.damaged", ".*.draft-*"


class _Forgetting(Stored):
    """forgetting.json. It has no `erasure` once the files are replaced."""

    old_name: str
    new_name: str
    erasure: Erasure | None = None


def forget_person(
    root: str | os.PathLike[str],
    person: str,
    *,
    every: bool = False,
    confirm: Callable[[Sequence[Removal]], bool] | None = None,
) -> list[Removal]:
    """Erase a person from the meetings under a root, or from one, and return what was removed.

    This cannot be undone. It also finishes any erasure there that was cut off.

    Args:
        person: A speaker's id, or their whole name as `list_meetings` gives it.
        every: Erase everyone whom `person` could mean, and do not refuse it as ambiguous.
        confirm: Is shown what would be removed. Unless it returns True, nothing is.

    Raises:
        ValueError: Nobody is called that, or several people are. Nothing is changed.
        MeetingError: Some meetings are in use or cannot be read. The others are done.
    """
    index, failures = MeetingIndex(_after_renaming(root)), dict[str, str]()
    store, meetings = index.store, index.meetings()
    if begun := [each.key for each in meetings if each.state == "erasing"]:
        _finish(index, begun, failures)
        meetings = index.meetings()
    chosen = _choose(meetings, person, every=every, is_resuming=bool(begun))
    for each in meetings:
        if each.state == "unreadable":
            failures[each.key] = "it cannot be read, so they may be in it"

    def each_plan(*, save: bool) -> dict[str, Removal]:
        removals = {}
        for key in (key for key in chosen if key not in failures):
            with _noting(failures, key), store.open(key) as meeting:
                removal, plan = _plan(meeting, chosen[key])
                if save:
                    write_files({meeting.path / FORGETTING: encode(plan)})
                removals[key] = removal
        return removals

    if confirm and (shown := each_plan(save=False)) and not confirm(list(shown.values())):
        return []
    removals = each_plan(save=True)
    _finish(index, list(removals), failures)
    if failures:
        causes = "; ".join(f"{store.location(key)}: {cause}" for key, cause in failures.items())
        raise MeetingError(
            f"the erasure is incomplete, so run it again once this is mended: {causes}"
        )
    return list(removals.values())


def _choose(
    meetings: Sequence[ListedMeeting], person: str, *, every: bool, is_resuming: bool
) -> dict[str, set[str]]:
    """Return the person's speaker ids in each meeting.

    A name must be given exactly. Otherwise a command that is run twice could erase a namesake.
    """
    people = [(each.key, id, name) for each in meetings for id, name in each.people.items()]
    words = loose_keys(person)
    alike = [e for e in people if find_phrase(words, loose_keys(e[2])) is not None]
    found = [each for each in people if each[1] == person]
    is_exact = bool(found) or any(name == person for *_, name in alike)
    if not found:
        ids = {id for _, id, _ in alike if is_participant(id)}
        alike += (e for e in people if microphone_of(e[1]) == person)
        found = [each for each in people if each in alike or each[1] in ids]
    candidates = defaultdict(set)
    for key, id, name in found:
        candidates[id if is_participant(id) else f"{id} in {key}"].add(name)
    # An application may give one identity to different people, who may share a part of a name.
    spellings = {frozenset(loose_keys(name)) for _, id, name in found if id != person}
    is_one = len(candidates) == 1 and all(
        one & other and (one <= other or other <= one)
        for one, other in itertools.combinations(spellings, 2)
    )
    if found and (every or (is_exact and is_one)):
        chosen = defaultdict(set)
        for key, id, _ in found:
            chosen[key].add(id)
        return dict(chosen)
    if is_resuming and not is_exact:
        return {}
    if not found:
        raise ValueError(f"nobody is called {person!r} in these meetings")
    listed = [f"{id} ({', '.join(sorted(names))})" for id, names in candidates.items()]
    more = f" and {len(listed) - 10} more" if len(listed) > 10 else ""
    raise ValueError(
        f"{person!r} could mean: {'; '.join(listed[:10])}{more}. Give the id, with the meeting's "
        "folder if the id is only that meeting's, or add --every to erase them all"
    )


def _plan(meeting: MeetingFolder, ids: set[str]) -> tuple[Removal, _Forgetting]:
    person, name = ErasedPerson(meeting, ids), meeting.path.name
    erasure = plan_erasure(person, meeting.header)
    old, new = (
        new_path(Path(), each.title, each.started_at).name.split("_")[2]
        for each in (meeting.header, erasure.header)
    )  # The title is cut short in the folder's name, perhaps within theirs.
    has_name = person.erase(name) != name or (new != old and old in name)
    new_name = _plain_name(name) if has_name else None
    ours = {*_leftovers(meeting), *(meeting.path / each for each in _KEPT)}
    foreign = sorted(path.name for path in meeting.path.iterdir() if path not in ours)
    plan = _Forgetting(old_name=name, new_name=new_name or name, erasure=erasure)
    return describe(meeting, person, erasure, new_name, foreign), plan


def _plain_name(name: str) -> str:
    """It follows from the old name, so that a command which gives that one can find it."""
    start = "".join(re.findall(r"^\d{4}-\d\d-\d\d_\d{6}_", name))
    return f"{start}meeting_{hashlib.sha256(os.fsencode(name)).hexdigest()[:6]}"


def _after_renaming(root: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """Follow a meeting that was renamed by an erasure which was then cut off."""
    store, key = locate(root)
    key = _plain_name(key)
    with contextlib.suppress(OSError):  # The keys to a bucket may reach no further than the root.
        if store.read(key, FORGETTING) and store.read(key, HEADER):
            return store.location(key)
    return root


def _finish(index: MeetingIndex, keys: Sequence[str], failures: dict[str, str]) -> None:
    store, moved = index.store, dict[str, str]()
    for key in keys:
        with _noting(failures, key):
            if data := store.read(key, FORGETTING):  # A move that was cut off is listed twice.
                old_key, new_key = _replace_and_move(store, key, data)
                moved[new_key] = old_key
                index.follow(old_key, new_key)
    if keys:
        index.purge([*keys, *moved, *moved.values()])
    for key in moved:
        with _noting(failures, key), store.open(key) as meeting:
            (meeting.path / FORGETTING).unlink()


def _replace_and_move(store: Store, key: str, data: bytes) -> tuple[str, str]:
    plan = _Forgetting.model_validate_json(data)
    if plan.erasure:
        with store.open(key) as meeting:
            meeting.is_forgetting = True
            _replace_files(meeting, plan.erasure)
            meeting.flush()
            done = plan.model_copy(update={"erasure": None})
            write_files({meeting.path / FORGETTING: encode(done)})
    if plan.old_name == plan.new_name:
        return key, key
    old, new = (str(PurePosixPath(key).with_name(each)) for each in (plan.old_name, plan.new_name))
    if key != new:
        store.move(key, new)
    elif store.read(old, HEADER):
        store.move(old, new)
    return old, new


def _replace_files(meeting: MeetingFolder, erasure: Erasure) -> None:
    silence(meeting, erasure.audio, with_mix=bool(erasure.minutes.audio))
    contents = {
        meeting.header_path: encode(erasure.header),
        meeting.journal_path: erasure.journal.encode(),
    }
    write_files(contents | ({meeting.final_path: encode(erasure.final)} if erasure.final else {}))
    meeting.update_state(names=erasure.names, corrections=erasure.corrections)
    publish(meeting, erasure.minutes)
    for path in _leftovers(meeting):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _leftovers(meeting: MeetingFolder) -> list[Path]:
    """Return the copies, drafts and checkpoints, which go whole."""
    return [path for pattern in _REMOVED for path in meeting.path.glob(pattern)]


@contextlib.contextmanager
def _noting(failures: dict[str, str], key: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        failures[key] = str(error)
