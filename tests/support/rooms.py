"""Rooms to test in. A stage has the agent's `room`, and people who `join` it and speak.

`ServerStage` is a real room, with Opus in between. `LocalStage` stands in for the room alone:
its tracks are LiveKit's own, and also run in real time.
"""

import asyncio
import contextlib
from types import SimpleNamespace

from livekit import api, rtc
from livekit.agents.utils import shortuuid
from livekit.rtc._proto import stats_pb2

from livekit_vibeasr.core.audio import SAMPLE_RATE

from .serving import until
from .tones import frames

MICROPHONE = rtc.TrackSource.SOURCE_MICROPHONE


def _kind(name):
    return rtc.ParticipantKind.Value(f"PARTICIPANT_KIND_{name.upper()}")


class Person:
    def __init__(self, stage, identity):
        self.stage = stage
        self.identity = identity
        self.source = self.track = self.track_id = None

    async def say(self, pcm):
        """Return when it has all been played."""
        for frame in frames(pcm, 0.5):  # A loaded machine would leave holes between short ones.
            await self.source.capture_frame(frame)
        await self.source.wait_for_playout()

    def _new_track(self, queue_s=1):
        self.source = rtc.AudioSource(SAMPLE_RATE, 1, queue_size_ms=1000 * round(queue_s))
        self.track = rtc.LocalAudioTrack.create_audio_track("microphone", self.source)


class ServerPerson(Person):
    room: rtc.Room

    async def publish(self, source=MICROPHONE, wait=True):
        self._new_track()
        options = rtc.TrackPublishOptions(source=source)
        self.track_id = (await self.room.local_participant.publish_track(self.track, options)).sid
        if wait and self.stage.room.isconnected():
            await until(self._is_subscribed)

    async def unpublish(self):
        await self.room.local_participant.unpublish_track(self.track_id)

    def mute(self):
        self.track.mute()

    def unmute(self):
        self.track.unmute()

    async def rename(self, name):
        await self._update(name=name)

    async def set_attributes(self, attributes):
        await self._update(attributes=attributes)

    async def type(self, text):
        await self.room.local_participant.send_text(text, topic="lk.chat")

    async def _update(self, **changes):
        """An ordinary token cannot change its own name or attributes, so a backend does."""
        who = {"room": self.stage.name, "identity": self.identity}
        async with self.stage.server.api() as client:
            await client.room.update_participant(api.UpdateParticipantRequest(**who, **changes))

    async def leave(self):
        await self.room.disconnect()

    def _is_subscribed(self):
        seen = self.stage.room.remote_participants.get(self.identity)
        publication = seen and seen.track_publications.get(self.track_id)
        return publication and publication.track


class ServerStage:
    """To test a worker, leave `room` unconnected and dispatch the worker to `name`."""

    def __init__(self, server):
        self.server = server
        self.name = shortuuid("room_")
        self.room = rtc.Room()
        self.encryption = None
        """The options of the people who join from now on."""
        self._rooms = [self.room]

    async def connect(self, **options):
        token = self.server.token(self.name, "agent", kind="agent")
        await self.room.connect(self.server.url, token, rtc.RoomOptions(**options))
        return self

    async def join(self, identity, name="", *, kind="standard", attributes=None, source=MICROPHONE):
        person = ServerPerson(self, identity)
        person.room = rtc.Room()
        self._rooms.append(person.room)
        token = self.server.token(self.name, identity, name=name, kind=kind, attributes=attributes)
        options = rtc.RoomOptions(auto_subscribe=False, encryption=self.encryption)
        await person.room.connect(self.server.url, token, options)
        if source is not None:
            await person.publish(source)
        return person

    async def aclose(self):
        await asyncio.gather(*(room.disconnect() for room in self._rooms))


class _TextStream:
    def __init__(self, text, takes_s):
        self._text, self._takes_s = text, takes_s

    async def __aiter__(self):
        if self._takes_s:
            await asyncio.sleep(self._takes_s)
        yield self._text

    def close(self):
        pass


class LocalPerson(Person):
    participant: SimpleNamespace

    async def publish(self, source=MICROPHONE):
        self._new_track(self.stage.queue_s)
        self.track_id = shortuuid("TR_")
        self.stage.sources.append(self.source)
        self.publication = self.participant.track_publications[self.track_id] = SimpleNamespace(
            sid=self.track_id,
            kind=rtc.TrackKind.KIND_AUDIO,
            source=source,
            muted=False,
            encryption_type=self.stage.encryption_type,
            subscribed=True,
            track=self.track,
        )
        self._emit("track_subscribed", self.track, self.publication, self.participant)

    async def unpublish(self):
        del self.participant.track_publications[self.track_id]
        self._emit("track_unsubscribed", self.track, self.publication, self.participant)

    def mute(self):
        """The frames keep flowing, as they are."""
        self.publication.muted = True
        self._emit("track_muted", self.participant, self.publication)

    def unmute(self):
        self.publication.muted = False
        self._emit("track_unmuted", self.participant, self.publication)

    async def rename(self, name):
        old, self.participant.name = self.participant.name, name
        self._emit("participant_name_changed", self.participant, old, name)

    async def set_attributes(self, attributes):
        self.participant.attributes.update(attributes)
        self._emit("participant_attributes_changed", attributes, self.participant)

    async def type(self, text, takes_s=0.0):
        self.stage.room.text_handlers["lk.chat"](_TextStream(text, takes_s), self.identity)
        await asyncio.sleep(0)

    async def leave(self):
        del self.stage.room.remote_participants[self.identity]
        self._emit("participant_disconnected", self.participant)

    def _emit(self, *event):
        self.stage.room.emit(*event)


class LocalAgent:
    """The room's local participant. `texts` holds every text that it has sent."""

    identity = "agent"
    sid = "PA_agent"
    name = "agent"
    kind = _kind("agent")

    def __init__(self):
        self.attributes = {}
        self.track_publications = {}
        self.texts = []
        self.transcriptions = []

    async def send_text(self, text, **options):
        self.texts.append(SimpleNamespace(text=text, **options))

    async def stream_text(self, **options):
        parts = []

        async def write(text):
            parts.append(text)

        async def aclose(**_):
            await self.send_text("".join(parts), **options)

        return SimpleNamespace(write=write, aclose=aclose)

    async def publish_track(self, track):
        self.track_publications[track.name] = track

    async def publish_data(self, payload, **options):
        pass

    async def publish_transcription(self, transcription):
        self.transcriptions.append(transcription)

    async def set_attributes(self, attributes):
        self.attributes.update(attributes)


class LocalRoom(rtc.EventEmitter):
    name = "local"
    connection_state = rtc.ConnectionState.CONN_CONNECTED

    def __init__(self):
        super().__init__()
        self.remote_participants = {}
        self.local_participant = LocalAgent()
        self.text_handlers = {}
        self.e2ee_manager = SimpleNamespace(enabled=False)
        self.server_answers = True
        self._stats = stats_pb2.RtcStats()
        self._connected = True

    @property
    async def sid(self):
        return "RM_local"

    async def get_rtc_stats(self):
        self._stats.transport.transport.bytes_received += self.server_answers
        return rtc.RtcStats([], [self._stats])

    def isconnected(self):
        return self._connected

    def register_text_stream_handler(self, topic, handler):
        self.text_handlers[topic] = handler

    def unregister_text_stream_handler(self, topic):
        self.text_handlers.pop(topic, None)

    register_byte_stream_handler = register_text_stream_handler
    unregister_byte_stream_handler = unregister_text_stream_handler

    async def disconnect(self):
        if self._connected:
            self._connected = False
            self.emit("disconnected", rtc.DisconnectReason.CLIENT_INITIATED)


class LocalStage:
    def __init__(self, queue_s=1):
        self.queue_s = queue_s
        self.encryption_type = rtc.EncryptionType.NONE
        self.room = LocalRoom()
        self.sources = []

    async def join(self, identity, name="", *, kind="standard", attributes=None, source=MICROPHONE):
        person = LocalPerson(self, identity)
        person.participant = self.room.remote_participants[identity] = SimpleNamespace(
            identity=identity,
            sid=shortuuid("PA_"),
            name=name,
            kind=_kind(kind),
            attributes=dict(attributes or {}),
            track_publications={},
            _info=SimpleNamespace(client_protocol=3),
        )
        self.room.emit("participant_connected", person.participant)
        if source is not None:
            await person.publish(source)
        return person

    async def aclose(self):
        await self.room.disconnect()
        for source in self.sources:
            await source.aclose()


@contextlib.asynccontextmanager
async def open_stage(server=None):
    async with contextlib.aclosing(ServerStage(server) if server else LocalStage()) as stage:
        yield await stage.connect() if server else stage
