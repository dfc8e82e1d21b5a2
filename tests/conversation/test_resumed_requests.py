"""A request that goes on after a pause is one request, through a real session."""

import asyncio

import pytest
from livekit.agents import Agent, StopResponse, function_tool, inference

from livekit_vibeasr import Addressed, OpenFloor, Speaker, turn_handling
from tests.support.conversations import calling, user_lines
from tests.support.serving import serve, tone_stt, until
from tests.support.sessions import said
from tests.support.tones import ToneEngine, frames, script

FIRST, REST = "Nova, add a reminder to call the supplier.", "About the late invoice."
HALF, WHOLE = f'Ana: "{FIRST}"', f'Ana: "{FIRST} {REST}"'


class Reminders(Agent):
    """`added` has the user's lines as they stood at each call of the tool."""

    def __init__(self):
        super().__init__(instructions="")
        self.added = []

    @function_tool
    async def remind(self):
        """Add a reminder."""
        self.added.append(user_lines(self.chat_ctx))
        return "Added."


@pytest.fixture
def start(new_call):
    async def start(floor=None, agent=None, llm_s=1.2, **options):
        call = await new_call(floor, calling("remind"), **options).start(agent or Reminders())
        call.llm.delay_s = llm_s
        return call

    return start


def makes_a_sound(call, who="ana"):
    call._edge("speech_started", call.speaker_for(who))


@pytest.mark.parametrize(
    "floor", [Addressed("Nova"), Addressed("Nova", follow_up_s=0), OpenFloor()]
)
@pytest.mark.parametrize("preflight", [False, True])
@pytest.mark.parametrize("interims", [[], ["Um"], ["About", "About the late"]])
async def test_no_tool_runs_on_the_first_half(start, floor, preflight, interims):
    call = await start(floor)
    if preflight:
        call.begin("ana", FIRST, "preflight")
        await call.settle()
    call.say("ana", FIRST)
    await asyncio.sleep(1)
    makes_a_sound(call)
    for text in interims:
        await asyncio.sleep(0.5)
        call.begin("ana", text)
    await asyncio.sleep(1.5)
    assert not call.agent.added

    await call.ask("ana", REST)
    assert call.agent.added == [[WHOLE]]
    assert (said(call.session, "user"), call.replies) == ([WHOLE], ["Added."])


async def test_the_rest_joins_even_if_it_is_all_said_before_the_session_stops(start):
    call = await start()
    call.say("ana", FIRST)
    await asyncio.sleep(1)
    await call.ask("ana", REST)
    assert call.agent.added == [[WHOLE]]


@pytest.mark.parametrize("sound", ["", "Mm-hm.", "Ben, pass me the agenda."])
async def test_a_sound_that_is_not_the_rest_leaves_the_request_to_be_answered_once(start, sound):
    call = await start()
    call.say("ana", FIRST)
    await asyncio.sleep(1)
    makes_a_sound(call)
    await asyncio.sleep(0.5)
    await call.ask("ana", sound)
    [lines] = call.agent.added
    assert lines[-1] == HALF and lines.count(HALF) == 1


async def test_a_sound_that_never_gets_words_holds_the_request_only_so_long(start):
    call = await start()
    call.say("ana", FIRST)
    await asyncio.sleep(1)
    makes_a_sound(call)
    await call.replied(1)
    assert call.agent.added == [[HALF]]


@pytest.mark.parametrize(("who", "after_s"), [("ben", 1), ("ana", 3.5)])
async def test_a_bystander_or_much_later_speech_costs_the_reply_nothing(start, who, after_s):
    call = await start(llm_s=4)
    call.say("ana", FIRST)
    await asyncio.sleep(after_s)
    makes_a_sound(call, who)
    await asyncio.sleep(4.1 - after_s)
    assert call.agent.added == [[HALF]]


@pytest.mark.parametrize(
    "options",
    [
        {"llm_s": 0.8},
        {"session": {"turn_handling": turn_handling(interruption={"enabled": False})}},
    ],
    ids=["its tool has run", "it may not be interrupted"],
)
async def test_a_reply_that_cannot_be_taken_back_is_given_once(start, options):
    call = await start(**options)
    call.say("ana", FIRST)
    await asyncio.sleep(1)
    makes_a_sound(call)
    await call.settle()
    await call.ask("ana", "")
    await asyncio.sleep(5)
    assert call.agent.added == [[HALF]]


async def test_a_request_that_a_hook_has_dealt_with_is_not_given_again(start):
    seen = []

    class Handles(Agent):
        async def on_user_turn_completed(self, turn_ctx, new_message):
            seen.append(new_message.text_content)
            await asyncio.sleep(1.5)
            raise StopResponse

    call = await start(agent=Handles(instructions=""))
    call.say("ana", FIRST)
    await asyncio.sleep(1)
    makes_a_sound(call)
    await call.settle()
    call.say("ana", "")
    await asyncio.sleep(5)
    assert seen == [HALF]


async def test_the_reply_is_prepared_while_a_doubted_turn_is_held(start):
    call = await start()
    call.begin("ana", FIRST, "preflight")
    await call.settle()
    call.say("ana", FIRST, hold_s=1.2)
    await asyncio.sleep(1.1)
    assert not call.agent.added
    await asyncio.sleep(0.2)
    assert call.agent.added == [[HALF]]


async def speak(call, pcm):
    feed = call.listener.add_track(Speaker("ana", "Ana"), "microphone")
    for frame in frames(pcm):
        await asyncio.sleep(frame.duration)
        feed.push_frame(frame)
    feed.close()


async def test_from_audio_a_pause_of_a_second_and_a_half_makes_one_request(new_call, virtual_time):
    async with serve(ToneEngine()) as server:
        call = new_call(OpenFloor(), calling("remind"))
        call.listener.stt.options = tone_stt(server.url).options
        await call.start(Reminders())
        call.llm.delay_s = 1.5
        await speak(call, script(0.2, "one two three", 1.5, "four five six seven", 1))
        await until(lambda: call.replies)
    assert call.agent.added == [['Ana: "one two three four five six seven"']]


async def test_a_sessions_local_turn_detector_judges_the_tracks(new_call, virtual_time):
    """At this threshold it doubts every pause, so even an LLM that answers at once must wait."""
    detector = inference.TurnDetector(version="v1-mini", unlikely_threshold=1000)
    session = {"turn_handling": turn_handling(turn_detection=detector)}
    async with serve(ToneEngine()) as server:
        call = new_call(OpenFloor(), calling("remind"), session=session)
        call.listener.stt.options = tone_stt(server.url).options
        await call.start(Reminders())
        await speak(call, script(0.2, "one two three", 1.5, "four five six seven", 1))
        await until(lambda: call.replies)
    assert call.agent.added == [['Ana: "one two three four five six seven"']]


async def test_the_detector_that_would_call_livekit_cloud_is_refused(new_call):
    cloud = inference.TurnDetector(
        version="v1", base_url="http://127.0.0.1:9", api_key="key", api_secret="secret"
    )
    call = new_call(session={"turn_handling": turn_handling(turn_detection=cloud)})
    with pytest.raises(ValueError, match="v1-mini"):
        await call.start()
    with pytest.raises(ValueError, match="v1-mini"):
        tone_stt("ws://127.0.0.1:9", turn_detector=cloud)


@pytest.mark.parametrize("by_llm", [False, True])
async def test_a_cough_does_not_stop_the_answer_that_a_hook_gives(new_call, by_llm):
    async def slowly():
        await asyncio.sleep(1.5)
        yield "Done."

    class Handles(Agent):
        async def on_user_turn_completed(self, turn_ctx, new_message):
            if by_llm:
                self.session.generate_reply(user_input="Say that it is done.")
            else:
                self.session.say(slowly())
            raise StopResponse

    call = await new_call(answer=lambda _: "Done.").start(Handles(instructions=""))
    call.llm.delay_s = 1.5
    call.say("ana", FIRST)
    await asyncio.sleep(1)
    makes_a_sound(call)
    await call.settle()
    call.say("ana", "")
    await asyncio.sleep(10)
    assert call.replies == ["Done."]
