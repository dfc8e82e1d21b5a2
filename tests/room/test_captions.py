"""Captions as another participant receives them."""

import asyncio

from livekit import rtc

from livekit_vibeasr import Speaker
from tests.support.listening import listening
from tests.support.rooms import LocalStage, ServerStage
from tests.support.serving import until
from tests.support.tones import ToneEngine, say


async def test_a_client_sees_each_caption_under_its_speaker_and_track(livekit_server):
    stage = await ServerStage(livekit_server).connect()
    viewer = await stage.join("viewer", source=None)
    streams, packets = [], []

    def receive(reader, sender):
        streams.append((sender, reader.info.attributes, asyncio.create_task(reader.read_all())))

    viewer.room.register_text_stream_handler("lk.transcription", receive)
    viewer.room.on("transcription_received", lambda *packet: packets.append(packet))
    async with listening(stage.room):
        ana, ben = await stage.join("ana", "Ana"), await stage.join("ben", "Ben")
        await asyncio.gather(ana.say(say("one two three four")), ben.say(say("hello there")))
        await until(lambda: sum(segments[0].final for segments, *_ in packets) == 2)
        await until(lambda: sum(a["lk.transcription_final"] == "true" for _, a, _ in streams) == 2)

    shown = {
        attributes["lk.segment_id"]: (sender, attributes["lk.transcribed_track_id"], await text)
        for sender, attributes, text in streams
    }
    assert len(streams) > len(shown)
    assert sorted(shown.values()) == [
        ("ana", ana.track_id, "one two three four"),
        ("ben", ben.track_id, "hello there"),
    ]
    assert {who.identity: segments[0].text for segments, who, _ in packets} == {
        "ana": "one two three four",
        "ben": "hello there",
    }
    await stage.aclose()


async def test_the_text_names_the_speaker_where_the_sender_cannot():
    stage = LocalStage()
    agent = stage.room.local_participant
    async with listening(stage.room, ToneEngine(labels=True), shared_mics=["table"]):
        for identity, kind in [("ana", "AGENT"), ("table", "AGENT"), ("ben", "STANDARD")]:
            agent.kind = rtc.ParticipantKind.Value(f"PARTICIPANT_KIND_{kind}")
            await (await stage.join(identity, identity.title())).say(say("hello"))
            await until(lambda who=identity: who in final_captions(agent))
    assert final_captions(agent) == {
        "ana": "hello",
        "table": "Table (S0): hello",
        "ben": "Ben: hello",
    }


def final_captions(agent):
    return {
        sent.sender_identity: sent.text
        for sent in agent.texts
        if sent.attributes["lk.transcription_final"] == "true"
    }


async def test_captions_can_be_turned_off():
    stage = LocalStage()
    async with listening(stage.room, captions=False) as heard:
        await (await stage.join("ana", "Ana")).say(say("hello"))
        await heard.wait_for("Ana", "hello")
    assert stage.room.local_participant.texts == []


async def test_audio_from_outside_the_room_gets_no_packet_that_names_a_track():
    stage = LocalStage()
    agent = stage.room.local_participant
    async with listening(stage.room) as heard:
        await heard.listener.play({Speaker("ana", "Ana"): say("hello")})
    assert (final_captions(agent), agent.transcriptions) == ({"ana": "hello"}, [])
