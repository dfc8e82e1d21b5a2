"""When a turn ends, and in what order a session answers turns."""

import asyncio

import pytest

from livekit_vibeasr import OpenFloor, Speaker
from tests.support.serving import until


async def test_a_bystander_does_not_end_a_turn(call):
    call.begin("ana", "Nova, what is")
    await call.decide("ben", "I like that one.")
    assert not call.llm.requests

    await call.ask("ana", "Nova, what is the capital of Peru?")
    assert call.prompt[-1] == 'Ana: "Nova, what is the capital of Peru?"'


async def test_a_bystander_does_not_prolong_a_turn(call):
    call.begin("ben", "So as I was telling you")
    assert await call.ask("ana", "Nova, what time is it?") == "Yes, Ana."
    assert len(call.rulings) == 1


@pytest.mark.parametrize(
    ("first", "rest"),
    [
        ("Nova, book a table for.", "Four people."),
        ("Hey Nova.", "Book a table."),
        ("Nova, can you", "book a table?"),
        ("Nova, book a table, um...", "for four."),
    ],
)
async def test_a_pause_mid_sentence_does_not_hand_the_floor_away(call, first, rest):
    call.say("ana", first)
    assert (await call.decide("ben", "Nova, what time is it?")).answers
    assert not call.llm.requests

    call.say("ana", rest)
    await call.replied(2)
    assert call.replies == ["Yes, Ana.", "Yes, Ben."]
    assert call.prompt[0] == f'Ana: "{first} {rest}"'


async def test_a_sentence_that_is_never_finished_is_answered_after_two_seconds(call):
    call.say("ana", "Nova?")
    await asyncio.sleep(1.9)
    assert not call.llm.requests
    await asyncio.sleep(0.2)
    assert call.replies == ["Yes, Ana."]


async def test_a_finished_request_waits_for_no_clock(call):
    call.say("ana", "Nova, what is this button for?")
    await call.settle()
    assert [ruling.decision.answers for ruling in call.rulings] == [True]


async def test_speech_that_resumes_outlasts_the_wait(call):
    call.say("ana", "Nova, write to.")
    call.begin("ana", "the whole")
    call.skip(3)
    await call.ask("ana", "the whole team.")
    assert call.prompt == ['Ana: "Nova, write to. the whole team."']


async def test_a_cough_during_the_pause_does_not_lose_the_request(call):
    call.say("ana", "Nova, write to.")
    call.begin("ana", "")
    call.skip(3)
    await call.replied(1)


async def test_a_final_inside_a_monologue_does_not_end_the_turn(call):
    call.say("ana", "Nova, take this down.", ends_turn=False)
    call.skip(20)
    await call.ask("ana", "That is all.")
    assert call.prompt == ['Ana: "Nova, take this down. That is all."']


async def test_another_voice_on_the_same_microphone_does_not_prolong_a_turn(call):
    first, second = (Speaker("ana", name, voice=name) for name in ("Ida", "Joe"))
    call.say(first, "Nova, what about the")
    call.begin(second, "I was thinking that")
    call.skip(3)
    await call.replied(1)
    assert call.replies == ["Yes, Ida."]


async def test_requests_made_while_the_agent_thinks_wait_in_order(call):
    call.speaker.held = True
    call.say("ana", "Nova, what time is it?")
    call.begin("carla", "Nova, is it")
    call.say("ben", "Nova, what day is it?")
    await until(lambda: call.speaker.playing)
    assert (await call.decide("carla", "Nova, is it raining?")).action == "answer"
    assert len(call.llm.requests) == 1

    call.speaker.release()
    await call.replied(3)
    assert call.replies == ["Yes, Ana.", "Yes, Carla.", "Yes, Ben."]
    assert call.speaker.cuts == call.speaker.pauses == 0


async def test_what_someone_adds_while_waiting_joins_their_request(new_call):
    call = await new_call(OpenFloor()).start()
    await call.hold_reply("ana", "What time is it?")
    await call.decide("ben", "Book a table.")
    await call.decide("ben", "Make it four people.")
    call.speaker.release()
    await call.replied(2)
    assert call.prompt[-1] == 'Ben: "Book a table. Make it four people."'


async def test_endless_speech_holds_up_a_request_only_so_long(new_call):
    call = await new_call(OpenFloor()).start()
    call.begin("ana", "And now the")
    await call.decide("ben", "What time is it?")
    for _ in range(4):
        assert not call.llm.requests
        call.skip(4)
        call.begin("ana", "And now the news")
        await call.settle()
    await call.replied(1)
    assert call.replies == ["Yes, Ben."]


async def test_leaving_stops_the_leavers_reply_and_frees_the_floor(new_call):
    call = await new_call(OpenFloor()).start()
    await call.hold_reply("ana", "Tell me a story.")
    await call.decide("ben", "What time is it?")
    await call.decide("carla", "What day is it?")

    call.leave("ben")
    call.leave("ana")
    await until(lambda: len(call.llm.requests) == 2)
    assert call.speaker.cuts == 1
    assert call.prompt[1:] == ['[overheard] Ben: "What time is it?"', 'Carla: "What day is it?"']


async def test_leaving_mid_sentence_frees_the_floor_and_the_last_words_are_context(call):
    ana = call.speaker_for("ana")
    call.begin(ana, "Nova, can you tell")
    await call.decide("ben", "Nova, what time is it?")
    call.leave("ana")
    await call.replied(1)

    assert (await call.decide(ana, "Nova, can you tell me why?")).reason == "the speaker has left"
    assert call.replies == ["Yes, Ben."]


async def test_the_session_outlives_its_first_participant(call):
    await call.people["ana"].leave()
    assert await call.ask("ben", "Nova, are you there?") == "Yes, Ben."


async def test_someone_who_keeps_adding_to_their_request_holds_up_the_next_only_so_long(new_call):
    call = await new_call(OpenFloor()).start()
    await call.hold_reply("ana", "What time is it?")
    await call.decide("ben", "Take this down.")
    await call.decide("carla", "What day is it?")
    call.begin("ben", "First of all")
    call.speaker.release()
    await call.replied(1)
    for _ in range(4):
        assert len(call.llm.requests) == 1
        call.skip(4)
        call.begin("ben", "First of all we")
        await call.settle()
    await call.replied(2)

    await call.ask("ben", "First of all we eat.")
    assert call.replies == ["Yes, Ana.", "Yes, Carla.", "Yes, Ben."]
