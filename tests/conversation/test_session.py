"""The user's own session keeps working, and its conflicting settings are refused."""

import asyncio
from unittest.mock import create_autospec

import pytest
from livekit.agents import Agent, AgentSession, RunContext, StopResponse, function_tool, llm
from livekit.agents.ipc.mock_room import create_mock_room
from livekit.agents.testing import fake_job_context
from livekit.agents.voice.room_io import RoomOptions, TextInputOptions

import livekit_vibeasr as vibeasr
from tests.support.conversations import HeldLoudspeaker, calling, user_lines
from tests.support.listening import listening
from tests.support.serving import tone_stt, until
from tests.support.sessions import HummingTTS, Microphone, ScriptedLLM, said
from tests.support.tones import frames, script


async def test_tools_reach_the_sessions_userdata(new_call):
    @function_tool
    async def look(context: RunContext):
        """Look."""
        return context.userdata["city"]

    call = new_call(answer=calling("look"), session={"userdata": {"city": "Lima"}})
    await call.start(Agent(instructions="", tools=[look]))
    assert await call.ask("ana", "Nova, where are we?") == "Lima"


async def test_the_hook_can_edit_a_turn_or_decline_it(new_call):
    class Editing(Agent):
        async def on_user_turn_completed(self, turn_ctx, new_message):
            if "secret" in new_message.text_content:
                raise StopResponse
            new_message.content = [new_message.text_content.upper()]

    call = await new_call().start(Editing(instructions=""))
    call.say("ana", "Nova, tell me a secret.")
    assert await call.ask("ben", "Nova, hello.") == "Yes, BEN."


@pytest.mark.parametrize("own_stt_node", [False, True])
async def test_a_waiting_request_goes_to_the_agent_that_takes_over(new_call, own_stt_node):
    class Second(Agent):
        async def on_enter(self):
            self.session.say("Second here.")

    class Filtering(Second):
        async def stt_node(self, audio, model_settings):
            async for event in Agent.default.stt_node(self, audio, model_settings):
                yield event

    class First(Agent):
        async def on_exit(self):
            await asyncio.sleep(0.02)

        @function_tool
        async def transfer(self):
            """Hand over."""
            kind = Filtering if own_stt_node else Second
            return kind(instructions="Second.", chat_ctx=self.chat_ctx)

    def answer(chat_ctx):
        is_second = chat_ctx.messages()[0].text_content == "Second."
        return "Answered." if is_second else calling("transfer")(chat_ctx)

    call = await new_call(answer=answer).start(First(instructions="First."))
    call.say("ana", "Nova, transfer us.")
    call.say("ben", "Nova, what time is it?")
    call.say("carla", "Here we go again.")
    await until(lambda: "Answered." in call.replies)
    assert call.replies == ["Second here.", "Answered."]
    assert sorted(call.prompt[:-1]) == [
        'Ana: "Nova, transfer us."',
        '[overheard] Carla: "Here we go again."',
    ]
    assert call.prompt[-1] == 'Ben: "Nova, what time is it?"'


async def test_everyones_chat_takes_turns_like_speech(new_call):
    call, askers = new_call(), []
    call.session.on("speech_created", lambda: askers.append(call.conversation.current_speaker))
    await call.start()
    await call.join("dev", "Dev")
    await call.join("bot", "Bot", kind="agent")
    call.type("bot", "Nova, talk to me.")
    call.type("ana", "lunch at noon")
    call.type("ben", "nova when is lunch")
    call.type("dev", "nova where is lunch")
    await call.replied(2)
    assert [speaker.identity for speaker in askers] == ["ben", "dev"]
    assert call.prompt == [
        '[overheard] Ana: "lunch at noon"',
        'Ben: "nova when is lunch"',
        'Dev: "nova where is lunch"',
    ]


async def test_typing_after_a_waiting_request_does_not_take_its_words_past_the_hook(new_call):
    class Redacting(Agent):
        async def on_user_turn_completed(self, turn_ctx, new_message):
            new_message.content = [new_message.text_content.replace("1234", "****")]

    call = await new_call(vibeasr.OpenFloor()).start(Redacting(instructions=""))
    await call.hold_reply("ana", "Hello.")
    await call.decide("ben", "My PIN is 1234.")
    call.type("ben", "Is it safe?")
    await until(lambda: len(call.rulings) == 3)
    call.speaker.release()
    await call.replied(2)
    assert call.prompt[-1] == 'Ben: "My PIN is ****. Is it safe?"'


async def test_an_overlong_chat_message_is_refused(call):
    call.type("ana", "Nova, read this: " + "word " * 100_000)
    await until(lambda: call.rulings)
    assert call.rulings[0].decision == vibeasr.Decision("ignore", "longer than 8000 characters")


async def test_chat_can_be_left_to_a_handler_of_ones_own(new_call):
    options = RoomOptions(text_input=False, audio_output=False)
    call = await new_call().start(room_options=options)
    assert not call.stage.room.text_handlers
    call.conversation.hear_text("ana", "Nova, hello.")
    await call.replied(1)


async def test_the_session_reports_the_requester_but_captions_only_the_agent(call):
    transcripts, states = [], []
    call.session.on("user_input_transcribed", transcripts.append)
    call.session.on("user_state_changed", lambda event: states.append(event.new_state))
    await call.join("dev", "Dev")
    await call.decide("ana", "Nice weather.")
    await call.ask("ben", "Nova, hello.")

    assert [(t.speaker_id, t.transcript) for t in transcripts] == [("ben", 'Ben: "Nova, hello."')]
    assert states == ["speaking", "listening"]
    texts = await until(lambda: call.stage.room.local_participant.texts)
    assert [text.text for text in texts] == ["Yes, Ben."]


async def test_replying_can_be_off_while_listening_goes_on(call):
    call.speaker.held = True
    call.say("ana", "Nova, cancel my order.")
    call.say("ben", "Nova, and mine.")
    await until(lambda: call.speaker.playing)
    call.conversation.set_replying(False)
    await until(lambda: call.speaker.cuts)
    call.speaker.release()
    assert (await call.decide("carla", "Nova, I will take over.")).reason == "replying is off"
    assert (call.conversation.listening, call.conversation.replying) == (True, False)
    assert len(call.llm.requests) == 1

    call.conversation.set_replying(True)
    call.say("ana", "Nova, where are we?")
    await until(lambda: len(call.llm.requests) == 2)
    assert call.prompt[1:3] == [
        '[overheard] Ben: "Nova, and mine."',
        '[overheard] Carla: "Nova, I will take over."',
    ]


async def test_nothing_said_while_listening_is_off_reaches_the_agent(call):
    await call.hold_reply("ana", "Nova, hello.")
    call.conversation.set_listening(False)
    call.say("ana", "Nova, my PIN is 1234.")
    call.type("ana", "Nova, it is 1234.")
    call.begin("ben", "Mine is")
    await call.settle()
    assert call.speaker.playing and call.conversation.replying
    call.speaker.release()
    await call.replied(1)

    call.conversation.set_listening(True)
    call.say("ben", "Mine is 5678.")
    await call.ask("ana", "Nova, we are back.")
    assert said(call.session, "user") == ['Ana: "Nova, hello."', 'Ana: "Nova, we are back."']


async def test_the_sessions_own_audio_switch_is_obeyed(call):
    call.session.input.set_audio_enabled(False)
    call.say("ana", "Nova, hello.")
    call.type("ben", "Nova, hello.")
    await call.replied(1)
    assert call.prompt == ['Ben: "Nova, hello."']


async def test_closing_makes_no_turn_of_half_a_request_and_leaves_no_task(new_call):
    before = asyncio.all_tasks()
    call = await new_call(session={"session_close_transcript_timeout": 600}).start()
    call.begin("ana", "Nova, delete my")
    await until(lambda: call.session.user_state == "speaking")
    await call.session.aclose()
    await until(lambda: asyncio.all_tasks() <= before)
    assert not said(call.session, "user")
    assert not call.stage.room.text_handlers


async def test_the_session_can_speak_after_the_conversation_closes_mid_request(call):
    call.begin("ana", "Nova, delete my")
    await until(lambda: call.session.user_state == "speaking")
    await call.conversation.aclose()
    call.session.say("Goodbye.")
    await call.replied(1)


async def test_closing_mid_interruption_does_not_leave_the_agent_paused(call):
    await call.hold_reply("ana", "Nova, hello.")
    call.begin("ana", "No, I meant")
    await until(lambda: call.speaker.paused)
    await call.listener.aclose()
    await until(lambda: not call.speaker.paused)


@pytest.mark.parametrize(
    ("session", "agent", "options", "message"),
    [
        ({"stt": None}, {}, {}, "stt=conversation.stt"),
        ({}, {"stt": None}, {}, "stt=conversation.stt"),
        ({"turn_handling": {"turn_detection": "vad"}}, {}, {}, "turn_detection must be 'stt'"),
        ({}, {"turn_handling": {"turn_detection": "manual"}}, {}, "turn_detection must be 'stt'"),
        ({"turn_handling": {"turn_detection": "stt"}}, {}, {}, "who interrupts"),
        ({}, {"llm": create_autospec(llm.RealtimeModel, instance=True)}, {}, "realtime model"),
        ({}, {}, {"audio_input": True}, "audio_input"),
        ({}, {}, {"video_input": True}, "video_input"),
        ({}, {}, {"participant_identity": "ana"}, "Host"),
        ({}, {}, {"text_input": TextInputOptions(text_input_cb=print)}, "hear_text"),
    ],
)
async def test_a_conflicting_setting_is_a_clear_error(new_call, session, agent, options, message):
    call = new_call(session=session)
    with pytest.raises(ValueError, match=message):
        await call.start(Agent(instructions="", **agent), room_options=RoomOptions(**options))
    assert call.listener.room is None


async def test_a_conflict_after_a_handoff_is_logged(call, caplog, expects_errors):
    call.session.update_agent(Agent(instructions="", stt=tone_stt("ws://127.0.0.1:9")))
    await until(lambda: "stt=conversation.stt" in caplog.text)


async def test_starting_twice_is_an_error(call):
    with pytest.raises(RuntimeError, match="only once"):
        await call.conversation.start(call.session, call.agent)


class OneFrameMicrophone(Microphone):
    """Gives all its speech in its first frame, so that a stalled machine cannot cut a word."""

    def __init__(self, pcm):
        super().__init__()
        self._first = list(frames(pcm, 60))

    async def __anext__(self):
        return self._first.pop() if self._first else await super().__anext__()


async def test_it_works_in_the_console_which_has_no_room(capsys):
    async with listening() as heard:
        conversation = vibeasr.Conversation(heard.listener, floor=vibeasr.Addressed("Nova"))

        @function_tool
        async def whisper(context: RunContext):
            """Whisper."""
            await conversation.send_text(conversation.speaker_of(context), "psst")
            return "Sent."

        model = ScriptedLLM(calling("whisper"))
        session = AgentSession(
            stt=conversation.stt, llm=model, tts=HummingTTS(), turn_handling=vibeasr.turn_handling()
        )
        session.input.audio = OneFrameMicrophone(script(0.2, "what time is it", 1.5))
        session.output.audio = HeldLoudspeaker()
        with fake_job_context(room=create_mock_room()) as job:
            await heard.listener.start(job)
            await conversation.start(session, Agent(instructions="", tools=[whisper]), record=False)
            await until(lambda: said(session, "assistant"))
            await session.run(user_input="typed")
            await session.aclose()

        assert user_lines(model.requests[-1]) == ['User: "what time is it"', "typed"]
        assert capsys.readouterr().out == "To User: psst\n" * 2
        assert "Nova" in heard.engine.streams[0].options.keyterms
        assert any(usage.type == "stt_usage" for usage in session.usage.model_usage)
