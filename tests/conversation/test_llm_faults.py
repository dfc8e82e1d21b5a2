"""An LLM that fails or stalls costs that reply, and the room is told."""

import asyncio
import logging

import pytest
from livekit.agents import Agent, APIConnectOptions, APIStatusError, function_tool
from livekit.agents.voice.agent_session import SessionConnectOptions

import livekit_vibeasr as vibeasr
from livekit_vibeasr.conversation.guard import apology_in
from tests.support.conversations import call as tool_call
from tests.support.conversations import calling
from tests.support.serving import until

pytestmark = pytest.mark.usefixtures("expects_errors")

SORRY = apology_in("en")


def failing(error):
    def answer(_):
        raise error

    return answer


async def ask_slowly(call, who, text):
    """Like `call.ask`, which gives up sooner than the agent does."""
    count = len(call.replies)
    call.say(who, text)
    for _ in range(200):
        if len(call.replies) == count:
            await asyncio.sleep(1)
    return call.replies[count]


@pytest.mark.parametrize(
    "answer",
    [
        failing(APIStatusError("overloaded", status_code=503)),
        failing(APIStatusError("bad key", status_code=401)),
        failing(RuntimeError("a plugin's bug")),
        lambda _: "",
    ],
)
async def test_each_failure_is_owned_up_to_and_the_session_goes_on(new_call, answer):
    call = await new_call(answer=answer).start()
    for _ in range(5):
        assert await call.ask("ana", "Nova, what time is it?") == SORRY
    assert SORRY in [each.text for each in call.stage.room.local_participant.texts]

    call.llm.answer = lambda _: "Noon."
    assert await call.ask("ben", "Nova, what time is it?") == "Noon."


async def test_failures_that_no_reply_follows_do_not_close_the_session(new_call):
    call = await new_call(answer=failing(APIStatusError("no", status_code=400))).start()
    closed = []
    call.session.on("close", closed.append)
    for number in range(150):
        call.say("ben", f"Remark {number} is about the launch, and about what it will cost us.")
    await asyncio.sleep(600)

    assert len(call.llm.requests) > 4
    assert not closed
    assert not call.replies


async def test_a_stalled_llm_is_given_up_on_and_the_next_person_answered(new_call):
    call = await new_call().start()
    call.llm.delay_s = 3600
    began_s = call.listener.now_s
    assert await ask_slowly(call, "ana", "Nova, what time is it?") == SORRY
    assert call.listener.now_s - began_s == pytest.approx(30, abs=2)

    call.llm.delay_s = 0
    assert await call.ask("ben", "Nova, what time is it?") == "Yes, Ben."


async def test_a_session_that_allows_its_llm_more_time_gets_it(new_call):
    options = SessionConnectOptions(llm_conn_options=APIConnectOptions(timeout=90))
    call = await new_call(session={"conn_options": options}).start()
    call.llm.delay_s = 80
    assert await ask_slowly(call, "ana", "Nova, what time is it?") == "Yes, Ana."


async def test_a_reply_that_breaks_off_in_an_agents_own_node_says_so(new_call):
    class Breaking(Agent):
        async def llm_node(self, chat_ctx, tools, model_settings):
            yield "It is"
            raise APIStatusError("gone", status_code=500)

    call = await new_call(apology="I lost my thread.").start(Breaking(instructions=""))
    assert await call.ask("ana", "Nova, what time is it?") == "It is I lost my thread."


async def test_an_agents_own_node_may_stay_silent(new_call):
    class Silent(Agent):
        async def llm_node(self, chat_ctx, tools, model_settings):
            return None

    call = await new_call().start(Silent(instructions=""))
    assert (await call.decide("ana", "Nova, what time is it?")).answers
    await asyncio.sleep(60)
    assert not call.replies


async def test_a_tool_that_an_agents_own_node_takes_away_cannot_run(new_call):
    ran = []

    class Careful(Agent):
        @function_tool
        async def delete(self):
            """Delete everything."""
            ran.append(True)

        async def llm_node(self, chat_ctx, tools, model_settings):
            tools.clear()
            return Agent.default.llm_node(self, chat_ctx, tools, model_settings)

    call = await new_call(answer=calling("delete")).start(Careful(instructions=""))
    await call.decide("ana", "Nova, delete everything.")
    await asyncio.sleep(5)
    assert call.llm.requests and not ran


@pytest.mark.parametrize("stalls", [False, True])
async def test_an_agents_own_node_that_fails_before_its_stream_says_so(new_call, stalls):
    class Failing(Agent):
        async def llm_node(self, chat_ctx, tools, model_settings):
            await asyncio.sleep(3600 if stalls else 0)
            raise APIStatusError("gone", status_code=500)

    call = await new_call().start(Failing(instructions=""))
    assert await ask_slowly(call, "ana", "Nova, what time is it?") == SORRY


@pytest.mark.parametrize(
    ("tool", "replies"), [("search_transcript", [SORRY]), ("unknown", [SORRY]), ("dim", [])]
)
async def test_silence_after_a_tool_is_a_failure_unless_it_did_the_work(new_call, tool, replies):
    @function_tool
    async def dim(words: str):
        """Dim the lights."""
        return "Dimmed."

    steps = iter([tool_call(tool, '{"words": "lights"}')])
    call = new_call(answer=lambda _: next(steps, ""))
    await call.start(Agent(instructions="", tools=[dim, call.conversation.search_transcript]))
    await call.decide("ana", "Nova, what about the lights?")
    await asyncio.sleep(5)
    assert call.replies == replies


async def test_silence_is_a_failure_also_when_a_hook_has_looked_something_up(new_call):
    class LooksUp(Agent):
        async def on_user_turn_completed(self, turn_ctx, new_message):
            turn_ctx.add_message(role="assistant", content="The clock says noon.")

    call = await new_call(answer=lambda _: "").start(LooksUp(instructions=""))
    assert await call.ask("ana", "Nova, what time is it?") == SORRY


async def test_the_greeting_of_an_agent_that_takes_over_is_guarded_too(new_call):
    class Second(Agent):
        async def on_enter(self):
            call.llm.answer = failing(APIStatusError("no", status_code=400))
            self.session.generate_reply()

    @function_tool
    async def transfer():
        """Hand over."""
        return Second(instructions="")

    call = new_call(answer=calling("transfer"))
    await call.start(Agent(instructions="", tools=[transfer]))
    call.say("ana", "Nova, put me through.")
    assert await until(lambda: call.replies) == [SORRY]


async def test_a_reply_that_cannot_be_spoken_is_owned_up_to_in_the_chat(call, monkeypatch):
    async def refuse(*_):
        raise APIStatusError("no such voice", status_code=400)

    monkeypatch.setattr("tests.support.sessions._Hum._run", refuse)
    for _ in range(5):
        call.say("ana", "Nova, what time is it?")
        await asyncio.sleep(20)
    sent = [each for each in call.stage.room.local_participant.texts if each.topic == "lk.chat"]
    assert [(each.text, each.destination_identities) for each in sent] == [(SORRY, [])] * 5


async def test_the_apology_is_in_the_policys_language(new_call):
    floor = vibeasr.OpenFloor("Nova")
    floor.language = "de-AT"
    call = await new_call(floor, lambda _: "").start()
    assert (await call.ask("ana", "Nova, wie spät ist es?")).startswith("Entschuldigung")


async def test_our_log_has_the_status_and_not_the_servers_message(new_call, caplog):
    error = APIStatusError("cannot take 'the secret plan'", status_code=400)
    call = await new_call(answer=failing(error)).start()
    await call.ask("ana", "Nova, what is the secret plan?")

    (record,) = [r for r in caplog.records if r.levelno >= logging.ERROR]
    assert (record.getMessage(), record.exc_info) == ("A reply failed: APIStatusError 400", None)


async def test_an_agent_is_left_as_it_was_for_another_session(call):
    await call.ask("ana", "Nova, hello.")
    await call.session.aclose()
    assert call.agent.llm_node.__func__ is Agent.llm_node
