"""Whose turn a tool or a hook runs for."""

import asyncio

import pytest
from livekit.agents import Agent, AgentTask, RunContext, StopResponse, ToolError, function_tool

from livekit_vibeasr import Conversation, OpenFloor, RoomListener, Speaker
from tests.support.conversations import call as tool_call
from tests.support.conversations import calling, user_lines
from tests.support.rooms import open_stage
from tests.support.serving import tone_stt, until


class Asking(Agent):
    """Its tool notes who asked, once `proceed` is set."""

    def __init__(self, conversation):
        super().__init__(instructions="")
        self.conversation = conversation
        self.entered, self.proceed = asyncio.Event(), asyncio.Event()
        self.proceed.set()
        self.askers, self.current = [], []

    @function_tool
    async def who(self, context: RunContext):
        """Say who is asking."""
        self.entered.set()
        await self.proceed.wait()
        self.current.append(self.conversation.current_speaker)
        self.askers.append(self.conversation.speaker_of(context))
        return self.askers[-1].name


@pytest.fixture
async def call(new_call):
    call = new_call(answer=calling("who"))
    yield await call.start(Asking(call.conversation))
    call.agent.proceed.set()  # A closing session waits for its tools.


async def test_a_tool_gets_the_identity_and_the_attributes(call):
    await call.join("user-7", "Dev", attributes={"plan": "pro"})
    await call.ask("user-7", "Nova, who am I?")
    (speaker,) = call.agent.askers
    assert (speaker.identity, speaker.attributes, speaker.voice) == (
        "user-7",
        {"plan": "pro"},
        None,
    )


async def test_a_tool_can_tell_a_voice_on_a_shared_microphone(call):
    await call.ask(Speaker("ana", "Ida", voice="S2"), "Nova, who am I?")
    assert [(s.identity, s.voice) for s in call.agent.askers] == [("ana", "S2")]


async def test_a_slow_tool_and_queued_turns_each_act_for_their_own_speaker(call):
    call.agent.proceed.clear()
    call.say("ana", "Nova, who am I?")
    await call.agent.entered.wait()
    await call.people["ana"].set_attributes({"plan": "changed"})
    assert (await call.decide("ben", "Nova, and who am I?")).action == "answer"
    await call.decide("carla", "Delete everything.")
    call.agent.proceed.set()
    await call.replied(2)

    assert call.replies == ["Ana", "Ben"]
    assert call.agent.askers[0].attributes == {}
    assert user_lines(call.llm.requests[1]) == ['Ana: "Nova, who am I?"']


async def test_a_tool_that_outlasts_its_interruption_keeps_its_speaker(new_call):
    class Filling(Asking):
        @function_tool
        async def slowly(self, context: RunContext):
            """Say something, then work."""
            context.session.say("One moment, please.")
            return await self.who(context)

    script = iter([tool_call("slowly"), "Stopped."])
    call = new_call(answer=lambda _: next(script))
    await call.start(Filling(call.conversation))
    call.agent.proceed.clear()
    await call.hold_reply("ana", "Nova, look me up.")
    assert (await call.decide("ben", "Nova, stop.")).action == "interrupt"
    call.agent.proceed.set()
    await until(lambda: len(call.llm.requests) == 2)
    assert [speaker.name for speaker in call.agent.askers] == ["Ana"]


async def test_a_call_by_name_takes_the_floor_from_a_tool_that_hangs(call):
    call.agent.proceed.clear()
    call.say("ana", "Nova, who am I?")
    await call.agent.entered.wait()
    hanging = call.session.current_speech
    call.skip(11)
    assert (await call.decide("carla", "Is it stuck?")).action == "listen"
    assert (await call.decide("ben", "Nova, who am I?")).action == "interrupt"
    assert hanging.interrupted

    call.agent.proceed.set()
    await call.replied(1)
    assert call.replies == ["Ben"]


async def test_a_preemptive_reply_is_reused_and_acts_for_its_speaker(call):
    call.begin("ana", "Nova, who am I?", "preflight")
    await until(lambda: call.llm.requests)
    call.begin("ben", "Nova, I wonder")
    await call.settle()
    assert not call.agent.askers

    assert await call.ask("ana", "Nova, who am I?") == "Ana"
    assert len(call.llm.requests) == 2


async def test_a_preemptive_reply_is_not_given_to_whoever_speaks_next(call):
    await call.join("twin", "Ana")
    call.begin("ana", "2 hey Nova, who am I?", "preflight")
    await until(lambda: call.llm.requests)
    call.begin("ana", "")
    await call.ask("twin", "hey Nova, who am I?")
    assert [speaker.identity for speaker in call.agent.askers] == ["twin"]


async def test_a_bystanders_preflight_starts_no_reply(call):
    call.begin("ben", "Who am I?", "preflight")
    await call.settle()
    assert not call.llm.requests


async def test_hooks_and_nodes_know_the_speaker_also_after_a_handoff(new_call):
    call, seen = new_call(), []

    class Noting(Agent):
        async def on_user_turn_completed(self, turn_ctx, new_message):
            await asyncio.sleep(0)
            seen.append(("hook", call.conversation.current_speaker.name))

        def llm_node(self, *arguments):
            seen.append(("node", call.conversation.current_speaker.name))
            return super().llm_node(*arguments)

    class Greeter(Agent):
        async def on_user_turn_completed(self, turn_ctx, new_message):
            self.session.update_agent(Noting(instructions=""))
            raise StopResponse

    await call.start(Greeter(instructions=""))
    call.say("ana", "Nova, hello.")
    call.say("ben", "Nova, hello.")
    call.say("carla", "Nova, hello.")
    await call.replied(2)
    assert seen == [("hook", "Ben"), ("node", "Ben"), ("hook", "Carla"), ("node", "Carla")]
    assert call.conversation.current_speaker is None


async def test_a_reply_that_nobody_asked_for_acts_for_nobody(call):
    await call.ask("ana", "Nova, who am I?")
    await call.session.generate_reply(instructions="Greet the room.")
    assert len(call.agent.askers) == 1
    assert "no one person" in call.replies[-1]


async def test_a_reply_to_silence_does_not_act_for_whoever_spoke_last(new_call):
    call = new_call(answer=calling("who"), session={"user_away_timeout": 0.3})
    await call.start(Asking(call.conversation))
    await call.settle()
    await call.join("dev", "Dev")

    @call.session.on("user_state_changed")
    def prompt(event):
        if event.new_state == "away" and call.replies == ["Ana"]:
            call.session.generate_reply(instructions="Ask if anyone is there.")

    call.say("ana", "Nova, who am I?")
    await call.replied(2)
    assert "no one person" in call.replies[1]


@pytest.mark.parametrize(("people", "acts_for"), [(["ana"], ["Ana"]), (["ana", "ben"], [])])
async def test_the_report_on_background_tools_acts_for_one_person_or_nobody(
    new_call, people, acts_for
):
    finish = asyncio.Event()

    class Background(Asking):
        @function_tool(on_duplicate="allow")
        async def research(self, context: RunContext):
            """Work in the background."""
            await context.update("Started.")
            await finish.wait()
            return "Finished."

    def answer(chat_ctx):
        last = chat_ctx.items[-1]
        if last.type == "function_call_output" or "time" in last.text_content[-8:]:
            return "Right."
        return tool_call("research" if last.role == "user" else "who")

    call = new_call(OpenFloor(), answer)
    await call.start(Background(call.conversation))
    for who in people:
        await call.ask(who, "Research this.")
    await call.hold_reply("carla", "What is the time?")
    finish.set()
    await call.settle()
    call.speaker.release()
    await call.replied(len(people) + 2)
    assert call.agent.entered.is_set()
    assert [speaker.name for speaker in call.agent.askers] == acts_for
    assert call.agent.current == (call.agent.askers or [None])


async def test_an_agent_task_inside_a_tool_gets_its_turns(new_call):
    class Confirm(AgentTask[str]):
        async def on_enter(self):
            self.session.say("Are you sure?")

        async def on_user_turn_completed(self, turn_ctx, new_message):
            self.complete(new_message.text_content)
            raise StopResponse

    class Careful(Asking):
        @function_tool
        async def erase(self, context: RunContext):
            """Erase, once confirmed."""
            return f"{await Confirm(instructions='')} {await self.who(context)}"

    call = new_call(answer=calling("erase"))
    await call.start(Careful(call.conversation))
    assert await call.ask("ana", "Nova, erase it.") == "Are you sure?"
    call.skip(1)
    assert await call.ask("ana", "Go ahead.") == 'Ana: "Go ahead." Ana'


async def test_state_is_kept_for_each_person_through_a_rename(call):
    call.conversation.state_of(call.speaker_for("ana"))["tea"] = "green"
    await call.people["ana"].rename("Ben")
    assert call.conversation.state_of(call.speaker_for("ana")) == {"tea": "green"}
    assert call.conversation.state_of(call.speaker_for("ben")) == {}
    assert call.conversation.state_of(Speaker("ana", "Ana", voice="S1")) == {}


async def test_in_a_real_room_a_private_text_reaches_one_person(livekit_server):
    async with open_stage(livekit_server) as stage:
        listener, inboxes = RoomListener(tone_stt("ws://127.0.0.1:9")), {"ana": [], "ben": []}
        for identity, inbox in inboxes.items():
            person = await stage.join(identity, source=None)
            person.room.register_text_stream_handler(
                "lk.chat", lambda reader, _, inbox=inbox: inbox.append(reader)
            )
        await listener.start(stage.room)
        await until(lambda: len(listener.speakers) == 2)
        conversation = Conversation(listener, floor=OpenFloor())
        for identity in inboxes:
            await conversation.send_text(Speaker(identity, "Sam"), f"For {identity}")
        await until(lambda: all(inboxes.values()))

        for identity, inbox in inboxes.items():
            assert [await reader.read_all() for reader in inbox] == [f"For {identity}"]
        await listener.aclose()


async def test_a_private_text_is_refused_where_it_would_not_be_private(call):
    ben = call.speaker_for("ben")
    call.leave("ben")
    with pytest.raises(ToolError, match="has left"):
        await call.conversation.send_text(ben, "secret")
    with pytest.raises(ToolError, match="shares a device"):
        await call.conversation.send_text(Speaker("ana", "Ida", voice="S1"), "secret")
    assert not call.stage.room.local_participant.texts
