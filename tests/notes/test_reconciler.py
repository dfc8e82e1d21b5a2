"""When a worker dispatches a bot, against a stand-in for LiveKit's API and on a scripted clock."""

import contextlib
import itertools
from types import SimpleNamespace
from unittest import mock

import pytest
from livekit import api

from livekit_vibeasr.notes.dispatch import reconciler
from livekit_vibeasr.notes.dispatch.bot import Bot
from livekit_vibeasr.notes.dispatch.rooms import Rooms
from livekit_vibeasr.notes.recording.returning import Consent
from tests.support.serving import until

Kind = api.ParticipantInfo.Kind


class LiveKit:
    """The calls that `Rooms` makes, for a server that has at most the room "standup"."""

    def __init__(self):
        self.now, self.room, self.agent_dispatch = 1000.0, self, self
        self._ids = itertools.count()
        self.close()

    def close(self):
        self.open, self.participants, self.dispatches = None, [], []

    def create(self):
        self.open = self.open or api.Room(
            name="standup",
            sid=f"RM_{next(self._ids)}",
            creation_time=int(self.now),
            empty_timeout=300,
        )

    def join(self, identity, kind=Kind.STANDARD, **fields):
        self.create()
        self.participants.append(api.ParticipantInfo(identity=identity, kind=kind, **fields))

    def join_bot(self):
        self.join("bot", Kind.AGENT, attributes={"lk.agent.name": "notetaker"})

    def leave(self, identity):
        self.participants = [each for each in self.participants if each.identity != identity]

    def invite(self, metadata="", agent_name="notetaker", attributes=None):
        self.create()
        self.now += 0.001
        self.dispatches.append(
            api.AgentDispatch(
                id=f"AD_{next(self._ids)}",
                agent_name=agent_name,
                metadata=metadata,
                attributes=attributes,
                state={"created_at": int(self.now * 1e9)},
            )
        )

    def dismiss(self):
        self.invite(str(self.dispatches[-1].state.created_at), "notetaker.dismissed")
        self.leave("bot")

    async def list_rooms(self, _):
        return SimpleNamespace(rooms=[self.open] if self.open else [])

    async def list_participants(self, _):
        return SimpleNamespace(participants=self.participants)

    async def list_dispatch(self, _):
        return [*self.dispatches]

    async def create_dispatch(self, request):
        self.invite(request.metadata, request.agent_name, dict(request.attributes))
        if request.agent_name == "notetaker":
            self.sent.append((request.metadata, "vibeasr.later_part" in request.attributes))
            self.join_bot()

    async def remove_participant(self, who):
        self.leave(who.identity)

    async def passes(self, seconds):
        """Return the metadata of each bot sent meanwhile, and whether it is a later part."""
        self.sent = []
        for _ in range(seconds):
            self.now += 1
            await self.worker.reconcile()
        return self.sent


@pytest.fixture
def livekit(monkeypatch):
    livekit = LiveKit()
    clock = SimpleNamespace(time=lambda: livekit.now, monotonic=lambda: livekit.now)
    monkeypatch.setattr(reconciler, "time", clock)
    monkeypatch.setattr(api, "LiveKitAPI", lambda **_: livekit)
    livekit.matches, livekit.has_room, livekit.jobs = False, True, set()
    livekit.worker = reconciler.Reconciler(
        Rooms("notetaker"),
        lambda _: livekit.matches,
        lambda: livekit.has_room,
        lambda: livekit.jobs,
    )
    return livekit


@pytest.fixture
async def meeting(livekit):
    livekit.invite("ticket")
    livekit.join("ana")
    livekit.join_bot()
    assert await livekit.passes(30) == []
    return livekit


async def test_a_dispatch_that_no_worker_took_is_repeated_once_one_has_room(livekit):
    livekit.has_room = False
    livekit.invite("ticket")
    livekit.join("ana")
    assert await livekit.passes(60) == []
    livekit.has_room = True
    assert await livekit.passes(60) == [("ticket", False)]


@pytest.mark.parametrize("matches", [True, False])
async def test_a_room_with_no_dispatch_gets_a_bot_only_by_its_name(livekit, matches):
    livekit.matches = matches
    livekit.invite(agent_name="another")
    livekit.join("ana")
    assert await livekit.passes(60) == [("", False)] * matches


async def test_a_bot_that_is_lost_is_replaced_within_ten_seconds(meeting):
    meeting.leave("bot")
    assert await meeting.passes(10) == [("ticket", True)]
    assert meeting.worker.is_going_on("standup")


async def test_a_worker_replaces_its_dead_job_before_livekit_notices(meeting):
    meeting.jobs = {"bot"}
    assert await meeting.passes(10) == []
    meeting.jobs = set()
    assert await meeting.passes(5) == [("ticket", True)]
    assert [each.identity for each in meeting.participants] == ["ana", "bot"]


@pytest.mark.parametrize(
    "other", [{"kind": Kind.INGRESS}, {"kind": Kind.EGRESS}, {"permission": {"hidden": True}}]
)
async def test_those_whom_a_bot_does_not_hear_keep_no_meeting_going(meeting, other):
    meeting.join("other", **other)
    meeting.leave("ana")
    meeting.leave("bot")
    assert await meeting.passes(60) == []
    assert not meeting.worker.is_going_on("standup")


async def test_a_dismissal_outlasts_a_restart_of_livekit_and_ends_with_a_new_dispatch(meeting):
    meeting.matches = True
    meeting.dismiss()
    assert await meeting.passes(60) == []
    assert not meeting.worker.is_going_on("standup")
    meeting.close()
    meeting.worker.on_registered()
    meeting.join("ana")
    assert await meeting.passes(60) == []
    meeting.invite("again")
    assert [metadata for metadata, _ in await meeting.passes(60)] == ["again"]


@pytest.mark.parametrize(
    ("is_told_to_leave", "ending", "expected"),
    [(True, "dismissed", []), (False, "interrupted", [("ticket", True)])],
)
async def test_a_job_that_ends_among_people_is_replaced_unless_told_to_leave(
    meeting, is_told_to_leave, ending, expected
):
    job = mock.Mock()
    job.job.agent_name, job.job.dispatch_id = "notetaker", meeting.dispatches[0].id
    job.job.room, job.room.local_participant.identity = meeting.open, "bot"
    bot = Bot(job)
    if is_told_to_leave:
        await bot.leave()

    assert await bot.ending() == ending
    meeting.leave("bot")
    assert await meeting.passes(60) == expected


async def test_a_bot_that_could_not_ask_livekit_as_it_joined_learns_who_opted_out(meeting):
    earlier, obeyed = Consent(opted_out=frozenset({"ana"})), [Consent()]
    meeting.invite(earlier.model_dump_json(), "notetaker.consent")
    meeting.aclose = mock.AsyncMock()
    job = mock.Mock(connect=mock.AsyncMock())
    job.job.agent_name, job.job.room = "notetaker", meeting.open
    job.room.local_participant.identity = "bot"
    async with contextlib.aclosing(Bot(job)) as bot:
        with mock.patch.object(meeting, "list_participants", side_effect=TimeoutError):
            assert await bot.join()

        bot.watch(lambda: obeyed[-1], obeyed.append)

        await until(lambda: obeyed[-1] == earlier)
    assert Consent.model_validate_json(meeting.dispatches[-1].metadata) == earlier


async def test_deleting_the_dispatch_sends_out_the_bot_that_replaced_its_own(meeting):
    meeting.leave("bot")
    await meeting.passes(20)
    del meeting.dispatches[0]
    assert await meeting.passes(60) == []
    assert [each.identity for each in meeting.participants] == ["ana"]


@pytest.mark.parametrize(("who", "expected"), [("ana", [("ticket", True)]), ("ben", [])])
async def test_after_a_restart_of_livekit_the_same_people_get_their_bot_back(
    meeting, who, expected
):
    meeting.close()
    await meeting.passes(5)
    meeting.worker.on_registered()
    await meeting.passes(120)
    assert meeting.worker.is_going_on("standup")
    meeting.join(who)
    assert await meeting.passes(60) == expected


async def test_the_next_meeting_in_a_room_is_not_joined_uninvited(meeting):
    meeting.close()
    await meeting.passes(5)
    meeting.join("ana")
    assert await meeting.passes(60) == []


@pytest.mark.parametrize(
    ("open_s", "late_s", "expected"),
    [(300, 600, [("ticket", False)]), (300, 3700, []), (60, 9, [])],
)
async def test_a_latecomer_finds_a_bot_unless_the_room_was_deleted(
    livekit, open_s, late_s, expected
):
    livekit.invite("ticket")
    await livekit.passes(open_s)
    livekit.close()
    await livekit.passes(late_s)
    livekit.join("ana")
    assert await livekit.passes(60) == expected
