"""`RoomListener`: who says what, for everyone in a room."""

import asyncio
import logging
import time
import weakref
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from livekit import rtc
from livekit.agents import NOT_GIVEN, JobContext, NotGivenOr
from livekit.agents.inference import TurnDetector
from livekit.agents.utils import aio, is_given

from ..client.options import Options
from ..core.audio import Pcm, to_seconds
from ..core.transcript import Speaker, Utterance
from ..core.voices import VoiceTracker
from ..stt.plugin import STT
from .captions import publish_captions
from .consent import OptOuts
from .events import EventName, Presence
from .participants import DEFAULT_KINDS, RoomWatcher, Roster, identities, stated_speakers
from .subscription import Subscription
from .synchronizer import Feed, TrackSynchronizer, play
from .track import TrackTranscriber

logger = logging.getLogger(__name__)

CLOSE_TIMEOUT_S = 8.0
"""LiveKit gives a job's shutdown callbacks 10 s."""


class RoomListener(rtc.EventEmitter[EventName]):
    """Transcribes each participant's microphone. docs/rooms.md lists its events.

    Args:
        stt: The server and settings to use. A session may share it.
        listen_to: Identities to hear, whatever their kind. None hears everyone in `kinds`.
        ignore: Identities never to hear.
        shared_mics: Identities whose microphone several people use.
        kinds: By default people, phone callers and connectors, but not agents or ingress.
        screen_share: Also hear the sound of shared screens.
        captions: Publish the text in the room.
    """

    def __init__(
        self,
        stt: STT | None = None,
        *,
        listen_to: Iterable[str] | None = None,
        ignore: Iterable[str] = (),
        shared_mics: Iterable[str] = (),
        kinds: Iterable[rtc.ParticipantKind.ValueType] = DEFAULT_KINDS,
        screen_share: bool = False,
        captions: bool = True,
    ) -> None:
        super().__init__()
        if not isinstance(stt, STT | None):
            raise TypeError("a RoomListener needs a vibeasr.STT")
        self.stt = stt or STT()
        self.room: rtc.Room | None = None
        self.started_at = time.time()
        """The wall-clock time at which the meeting clock read 0."""
        self.may_caption: Callable[[Utterance], bool] = lambda _: True
        """Asked before each caption. A `NoteTaker` sets it, for those who opt out."""
        self.requester: Callable[[], Speaker | None] | None = None
        """A `Conversation`'s `current_speaker`. A `NoteTaker` asks it whom a reply is for."""
        self.opt_outs = OptOuts(lambda: self.now_s, self.late_s)
        self.chat_readers: list[Callable[[str, str], None]] | None = None
        """While a `Conversation` reads the chat, it calls these with each identity and message."""
        self._roster = Roster(
            None if listen_to is None else identities(listen_to),
            identities(ignore),
            identities(shared_mics),
            frozenset(kinds),
            screen_share,
        )
        self._captions = captions
        self._synchronizer = TrackSynchronizer()
        self._speakers: dict[str, Speaker] = {}
        self._keyterms: tuple[str, ...] = ()
        self._turn_detector: TurnDetector | None = None
        self._voices: dict[str, VoiceTracker] = defaultdict(self.stt.new_voice_tracker)
        self._transcribers: set[TrackTranscriber] = set()
        self._subscriptions: weakref.WeakSet[Subscription] = weakref.WeakSet()
        self._model: str | None = None
        self._watcher: RoomWatcher | None = None
        self._captioner: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[None] | None = None
        self.stt.on("options_updated", self._reconfigure)

    @property
    def now_s(self) -> float:
        return to_seconds(self._synchronizer.now)

    @property
    def speakers(self) -> list[Speaker]:
        """The participants who are present and listened to."""
        return list(self._speakers.values())

    @property
    def model(self) -> str | None:
        """The server's model, once a track has reached it."""
        return next(
            (transcriber.model for transcriber in self._transcribers if transcriber.model),
            self._model,
        )

    def unheard(self) -> dict[str, str]:
        """Return the identities whose audio cannot be received or decrypted, each with why."""
        return self._watcher.unheard() if self._watcher else {}

    def late_s(self, identity: str) -> float:
        """Return an upper bound on someone's audio delay after a network stall, or else 0."""
        return self._watcher.late_s(identity) if self._watcher else 0.0

    async def start(self, source: JobContext | rtc.Room) -> None:
        """Listen to a connected room, or to a job's, connecting if need be. Twice is harmless."""
        self._check_open()
        room = source.room if isinstance(source, JobContext) else source
        if isinstance(source, JobContext) and not room.isconnected():
            await source.connect()
            self._check_open()
        if self.room is room:
            return
        if isinstance(source, JobContext) and source.is_fake_job() and room.name == "console":
            # The console's room is a mock with no tracks. Its audio comes through `add_track`.
            source.add_shutdown_callback(self._close_with_job)
            return
        if self.room is not None:
            raise RuntimeError("a RoomListener hears one room: create one in each job")
        if isinstance(source, JobContext):
            source.add_shutdown_callback(self._close_with_job)
        self.room = room
        room.on("disconnected", self._on_disconnected)
        room.on("participant_disconnected", self._on_participant_gone)
        room.on("connection_state_changed", self._on_connection_state)
        if self._captions:
            captions = publish_captions(room, self._subscribe(), lambda e: self.may_caption(e))
            self._captioner = asyncio.create_task(captions)
        self._watcher = RoomWatcher(room, self._roster, self)
        self._watcher.rescan()

    def update_options(
        self,
        *,
        listen_to: NotGivenOr[Iterable[str] | None] = NOT_GIVEN,
        ignore: NotGivenOr[Iterable[str]] = NOT_GIVEN,
        shared_mics: NotGivenOr[Iterable[str]] = NOT_GIVEN,
    ) -> None:
        if is_given(listen_to):
            self._roster.listen_to = None if listen_to is None else identities(listen_to)
        if is_given(ignore):
            self._roster.ignore = identities(ignore)
        if is_given(shared_mics):
            self._roster.shared_mics = identities(shared_mics)
        if self._watcher:
            self._watcher.rescan()
        self._reconfigure()

    def continue_meeting(
        self, now_s: float, callers: Mapping[str, str], caller_key: Callable[[str], str]
    ) -> None:
        """Before starting, take over an earlier listener's clock and its names for callers.

        Args:
            caller_key: Gives the key in `callers` of an identity.
        """
        self.started_at = time.time() - now_s
        self._synchronizer.set_clock(now_s)
        self._roster.callers, self._roster.caller_key = dict(callers), caller_key

    def expect_names(self, *names: str) -> None:
        """Add keyterms for names that belong to no participant, such as the agent's."""
        self._keyterms += names
        self._reconfigure()

    def detect_turns(self, detector: TurnDetector | None) -> None:
        """Judge each pause by its sound too. Captions and notes do not need that work."""
        self._turn_detector = detector
        self._reconfigure()

    def add_track(self, speaker: Speaker, track_id: str) -> Feed:
        """Hear live audio that comes from somewhere other than the room."""
        return Feed(self._synchronizer, self._open_track(speaker, track_id, live=True))

    def add_reference(self) -> Feed:
        """Take live audio that is never recognised, only so as to remove its echo."""
        self._check_open()
        return Feed(self._synchronizer, self._synchronizer.add(None))

    async def play(
        self, recordings: Mapping[Speaker, Pcm | Iterable[Pcm]], *, realtime: bool = False
    ) -> None:
        """Hear 24 kHz recordings that all start at time 0, and return after their last final.

        Raises:
            APIError: The server refused, was never reached, or stayed away for a minute.
        """
        self._check_open()
        for speaker in recordings:
            self.note_present(speaker)
        tracks = {
            self._open_track(speaker, speaker.identity, live=False): pieces
            for speaker, pieces in recordings.items()
        }
        await play(self._synchronizer, tracks, realtime=realtime)

    def __aiter__(self) -> AsyncIterator[Utterance]:
        """Yield every interim and final from now until the listener closes."""
        return self._subscribe()

    async def aclose(self, timeout_s: float = CLOSE_TIMEOUT_S) -> None:
        """Stop hearing, and wait for the last finals. What misses the timeout becomes a gap."""
        await asyncio.shield(self._begin_closing(timeout_s))

    def note_present(self, speaker: Speaker) -> None:
        known = self._speakers.get(speaker.identity)
        if known != speaker or (known and known.attributes != speaker.attributes):
            self._speakers[speaker.identity] = speaker
            self._reconfigure()
            self._announce("updated" if known else "joined", Presence(speaker, self.now_s))
        self.opt_outs.follow_attribute(speaker)

    def note_absent(self, identity: str) -> None:
        if speaker := self._speakers.pop(identity, None):
            self._reconfigure()
            self._announce("left", Presence(speaker, self.now_s))

    def _open_track(self, speaker: Speaker, track_id: str, *, live: bool) -> str:
        self._check_open()
        self.note_present(speaker)
        options, voices = self._options_for(speaker), self._voices[speaker.identity]
        transcriber = TrackTranscriber(
            track_id, speaker, options, voices, self._announce, live=live
        )
        self._transcribers.add(transcriber)
        transcriber.task.add_done_callback(lambda _: self._forget(transcriber))
        return self._synchronizer.add(transcriber)

    def _forget(self, transcriber: TrackTranscriber) -> None:
        self._model = transcriber.model or self._model
        self._transcribers.discard(transcriber)

    def _options_for(self, speaker: Speaker) -> Options:
        names = [each.name for each in self._speakers.values() if self._roster.is_spoken_name(each)]
        options = self.stt.options
        return replace(
            options,
            hints=(*self._keyterms, *names),
            turn_detector=self._turn_detector,
            shared_mic=options.shared_mic or self._roster.shares_microphone(speaker),
            num_speakers=stated_speakers(speaker) or options.num_speakers,
        )

    def _reconfigure(self) -> None:
        for transcriber in self._synchronizer.transcribers.values():
            speaker = self._speakers.get(transcriber.speaker.identity, transcriber.speaker)
            transcriber.update(speaker, self._options_for(speaker))

    def _subscribe(self) -> Subscription:
        subscription = Subscription()
        self._subscriptions.add(subscription)
        if self._closing and self._closing.done():
            subscription.close()
        return subscription

    def _announce(self, event: EventName, *details: Any) -> None:
        if event == "utterance":
            for subscription in self._subscriptions:
                subscription.put(details[0])
        elif event == "audio":
            self.opt_outs.note_audio(details[0].speaker.identity)
        try:
            self.emit(event, *details)
        except TypeError:  # The one exception that LiveKit's emitter lets through.
            logger.exception("A callback for %r failed", event)

    def _on_participant_gone(self, participant: rtc.RemoteParticipant) -> None:
        self.opt_outs.disconnected(participant.identity)

    def _on_disconnected(self) -> None:
        self._begin_closing(CLOSE_TIMEOUT_S)

    def _on_connection_state(self, state: rtc.ConnectionState.ValueType) -> None:
        """After the agent's own `disconnect()`, this is sometimes the only event."""
        if state == rtc.ConnectionState.CONN_DISCONNECTED:
            self._on_disconnected()

    async def _close_with_job(self) -> None:
        await self.aclose()

    def _begin_closing(self, timeout_s: float) -> asyncio.Task[None]:
        self._closing = self._closing or asyncio.create_task(self._close(timeout_s))
        return self._closing

    async def _close(self, timeout_s: float) -> None:
        self.stt.off("options_updated", self._reconfigure)
        if self.room and self._watcher:
            self.room.off("disconnected", self._on_disconnected)
            self.room.off("participant_disconnected", self._on_participant_gone)
            self.room.off("connection_state_changed", self._on_connection_state)
            watcher, self._watcher = self._watcher, None
            await watcher.aclose()
        for key in list(self._synchronizer.transcribers):
            self._synchronizer.remove(key)
        if tasks := [transcriber.task for transcriber in self._transcribers]:
            await asyncio.wait(tasks, timeout=timeout_s)
            await aio.cancel_and_wait(*tasks)
        for subscription in self._subscriptions:
            subscription.close()
        if self._captioner:
            await asyncio.wait([self._captioner], timeout=1.0)
            await aio.cancel_and_wait(self._captioner)
        self._announce("closed")

    def _check_open(self) -> None:
        if self._closing:
            raise RuntimeError("the RoomListener is closed")
