"""Who may stop the agent."""

import asyncio

import pytest
from livekit.agents import Agent

from livekit_vibeasr import turn_handling
from tests.support.conversations import asker
from tests.support.serving import until

FORECAST = "I am Nova. Tomorrow will be sunny with a light wind from the west."


@pytest.fixture(params=[{}, {"vad": None}], ids=["default VAD", "no VAD"])
async def speaking(new_call, request):
    """The agent is in the middle of its answer to Ana."""
    call = await new_call(answer=lambda _: FORECAST, session=request.param).start()
    await call.hold_reply("ana", "Nova, what is the forecast?")
    return call


@pytest.mark.parametrize(
    ("who", "text"),
    [
        ("ana", "No, I meant Sunday."),
        ("ana", "Stop."),
        ("ben", "Nova, stop."),
        ("ben", "hold on novah"),
    ],
)
async def test_the_person_answered_and_whoever_calls_the_name_interrupt(speaking, who, text):
    assert (await speaking.decide(who, text)).action == "interrupt"
    await until(lambda: len(speaking.llm.requests) == 2)
    assert speaking.speaker.cuts == 1
    assert speaking.prompt[-1] == f'{who.title()}: "{text}"'


@pytest.mark.parametrize(
    ("who", "text", "reason"),
    [
        ("ben", "That cannot be right, can it?", "not spoken to the agent"),
        ("ben", "Nova said that yesterday too.", "spoken about the agent"),
        ("ana", "Mm-hm.", "a backchannel"),
        ("ana", "That's right.", "a backchannel"),
        ("ana", "I know.", "a backchannel"),
        ("ana", "Oh really?", "a backchannel"),
        ("ana", "Ja genau", "a backchannel"),
        ("ana", "Oh, okay, got it.", "a backchannel"),
        ("ana", "Ben, are you getting this?", "spoken to someone else"),
        ("ana", "tomorrow will be funny with a light wind", "the agent's own echo"),
        ("ben", "Nova. Tomorrow will be sunny.", "the agent's own echo"),
    ],
)
async def test_bystanders_backchannels_and_echo_do_not_even_pause_it(speaking, who, text, reason):
    words = text.split()
    for count in range(1, len(words) + 1):
        speaking.begin(who, " ".join(words[:count]))
        await speaking.settle()
    speaking.begin(who, text, "preflight")
    assert (await speaking.decide(who, text)).reason == reason
    assert speaking.speaker.playing
    assert speaking.speaker.pauses == speaking.speaker.cuts == 0
    assert len(speaking.llm.requests) == 1


async def test_echo_is_nobodys_words_even_when_its_text_comes_after_the_reply(new_call):
    call = await new_call(answer=lambda _: FORECAST).start(people=["Ana"])
    await call.hold_reply("ana", "What is the forecast?")
    call.begin("ana", "tomorrow will")
    call.begin("ana", "tomorrow will be sunny with a light wind from the west")
    call.speaker.release()
    await call.replied(1)
    assert (
        await call.decide("ana", "Tomorrow will be sunny with a light wind.")
    ).action == "ignore"

    await call.ask("ana", "And on Sunday?")
    assert call.prompt == ['Ana: "What is the forecast?"', 'Ana: "And on Sunday?"']


@pytest.mark.parametrize(
    ("who", "aside", "text", "interrupts"),
    [
        ("ben", "Where is my coffee?", "No, I meant Sunday.", True),
        ("ben", "Ana, is that your town?", "It used to be.", False),
        ("ana", "Ben, listen to this.", "Okay, stop.", True),
    ],
)
async def test_side_talk_leaves_the_person_answered_able_to_interrupt(
    speaking, who, aside, text, interrupts
):
    await speaking.decide(who, aside)
    assert (await speaking.decide("ana", text)).answers == interrupts


async def test_someone_can_interrupt_through_their_own_echo(speaking):
    text = "tomorrow will be sunny with a light wind from stop"
    assert (await speaking.decide("ana", text)).action == "interrupt"


async def test_words_scattered_through_a_long_reply_are_no_echo(new_call):
    reply = (
        "Here is what I found about flights. There are two in the morning and one late at night, "
        "and all of them stop in Lima on the way. The price includes one bag."
    )
    call = await new_call(answer=lambda _: reply).start()
    await call.hold_reply("ana", "Nova, find flights.")
    assert (await call.decide("ben", "There are two in a morning")).action == "ignore"
    assert (await call.decide("ana", "What about the price?")).action == "interrupt"


async def test_repeating_one_of_the_agents_choices_is_an_answer(new_call):
    call = await new_call(answer=lambda _: "Green tea or black coffee?").start()
    await call.ask("ana", "Nova, get me a drink.")
    assert (await call.decide("ana", "Black coffee.")).answers


async def test_the_agent_pauses_at_the_first_words_and_stops_at_the_last(speaking):
    speaking.begin("ana", "No, I meant")
    await until(lambda: speaking.speaker.paused)
    assert speaking.speaker.cuts == 0

    speaking.say("ana", "No, I meant Sunday.")
    await until(lambda: len(speaking.llm.requests) == 2 and not speaking.speaker.paused)
    assert speaking.speaker.cuts == 1


@pytest.mark.parametrize("ending", ["turns away", "was noise", "stalls"])
async def test_the_agent_goes_on_after_a_false_interruption(speaking, ending):
    speaking.begin("ana", "What do you")
    await until(lambda: speaking.speaker.paused)
    if ending == "stalls":
        speaking.skip(6)
    elif ending == "was noise":
        speaking.begin("ana", "")
    else:
        speaking.say("ana", "What do you think, Ben?")
    await until(lambda: not speaking.speaker.paused)
    assert speaking.speaker.playing


async def test_an_output_that_cannot_pause_stops_at_the_first_words(new_call):
    call = await new_call(can_pause=False).start()
    await call.hold_reply("ana", "Nova, what is the forecast?")
    call.begin("ana", "No, I meant")
    await until(lambda: call.speaker.cuts)


async def test_min_words_delays_the_pause(new_call):
    handling = turn_handling(interruption={"min_words": 4})
    call = await new_call(session={"turn_handling": handling}).start()
    await call.hold_reply("ana", "Nova, what is the forecast?")
    call.begin("ana", "No, I meant")
    await call.settle()
    assert not call.speaker.paused
    call.begin("ana", "No, I meant Sunday")
    await until(lambda: call.speaker.paused)


async def test_with_interruptions_off_requests_wait_and_none_is_lost(new_call):
    handling = turn_handling(interruption={"enabled": False})
    call = await new_call(session={"turn_handling": handling}).start()
    await call.hold_reply("ana", "Nova, read the terms.")
    assert (await call.decide("ben", "Nova, stop.")).action == "answer"
    await call.decide("carla", "Nova, skip that.")
    call.speaker.release()
    await call.replied(3)
    assert call.replies == ["Yes, Ana.", "Yes, Ben.", "Yes, Carla."]


async def test_a_greeting_is_interrupted_by_name_only(call):
    call.speaker.held = True
    greeting = call.session.say("Welcome to the weekly call.")
    await until(lambda: call.session.agent_state == "speaking")
    await call.decide("ana", "Is everybody here?")
    assert not greeting.interrupted
    await call.decide("ben", "Nova, skip that.")
    assert greeting.interrupted


async def test_a_correction_during_a_slow_hook_gets_one_reply_to_both_parts(new_call):
    entered, proceed = asyncio.Event(), asyncio.Event()

    class Slow(Agent):
        async def on_user_turn_completed(self, turn_ctx, new_message):
            entered.set()
            await proceed.wait()

    call = await new_call(answer=lambda c: f"Booked, {asker(c)}.").start(Slow(instructions=""))
    call.say("ana", "Nova, book a table.")
    await entered.wait()
    await call.decide("ana", "Make it four people.")
    proceed.set()
    await call.replied(1)
    assert call.prompt == ['Ana: "Nova, book a table. Make it four people."']
    assert call.replies == ["Booked, Ana."]
