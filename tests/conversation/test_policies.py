"""The shipped policies, and a user's own, in a session."""

import json

import pytest

from examples.custom_policy import HandsUp
from examples.private_replies import CARDS, Dealer
from livekit_vibeasr import Addressed, Conversation, Decision, FloorPolicy, Host, OpenFloor, Speaker
from tests.support.conversations import calling
from tests.support.serving import until
from tests.support.sessions import ScriptedLLM


async def test_addressed_answers_every_turn_only_while_one_person_is_present(new_call):
    call = await new_call().start(people=["Ana"])
    await call.join("bot", "Bot", kind="agent")
    assert await call.ask("ana", "What time is it?") == "Yes, Ana."

    call.skip(20)
    await call.join("ben", "Ben")
    assert not (await call.decide("ana", "What time is it?")).answers

    call.leave("ben")
    assert (await call.decide("ana", "What time is it?")).reason == "alone with the agent"


async def test_a_shared_microphone_is_a_group(new_call):
    call = await new_call().start(people=["Boardroom"])
    assert not (await call.decide(Speaker("boardroom", "Ida", voice="S1"), "Shall we?")).answers


async def test_every_decision_is_an_event_with_its_reason(call):
    await call.decide("ben", "I asked Nova already.")
    await call.ask("ana", "no va what time is it")
    call.skip(9)
    await call.ask("ana", "And in Lima?")
    await call.decide("carla", "And in Oslo?")
    await call.decide("ana", "Ben, is that too late?")
    await call.decide("ana", "What would suit you?")
    await call.ask("ben", "What day is it, Novah?")
    call.skip(11)
    await call.decide("ben", "What month is it?")

    assert [(r.turn.speaker.name, r.decision.action, r.decision.reason) for r in call.rulings] == [
        ("Ben", "listen", "spoken about the agent"),
        ("Ana", "answer", "called by name"),
        ("Ana", "answer", "a follow-up"),
        ("Carla", "listen", "not spoken to the agent"),
        ("Ana", "listen", "spoken to someone else"),
        ("Ana", "unsure", "has turned to someone else since the answer"),
        ("Ben", "answer", "called by name"),
        ("Ben", "listen", "not spoken to the agent"),
    ]
    assert call.replies == ["Yes, Ana.", "Yes, Ana.", "Yes, Ben."]


async def test_the_follow_up_window_opens_when_the_answer_ends(call):
    await call.hold_reply("ana", "Nova, tell me a long story.")
    call.skip(60)
    call.speaker.release()
    await call.replied(1)
    call.skip(5)
    assert (await call.decide("ana", "What happened next?")).reason == "a follow-up"


@pytest.mark.parametrize(
    ("reply", "text", "answered"),
    [
        ("Shall I book it?", "Yeah.", True),
        ("It is booked.", "Yeah.", False),
        ("Who?", "Ben.", True),
    ],
)
async def test_a_short_word_answers_the_agents_question(new_call, reply, text, answered):
    call = await new_call(answer=lambda _: reply).start()
    await call.ask("ana", "Nova, find a table.")
    assert (await call.decide("ana", text)).answers == answered


UNCLEAR = "nova explained the difference"


@pytest.mark.parametrize(
    ("verdict", "answered"),
    [
        ("Yes.", True),
        ("<think>No?</think> yes", True),
        ("no", False),
        ("Unsure, yes?", False),
        ("", False),
    ],
)
async def test_an_llm_settles_unclear_turns_and_only_those(new_call, verdict, answered):
    model = ScriptedLLM(lambda _: verdict)
    call = await new_call(Addressed("Nova", llm=model)).start()
    await call.decide("ben", "I am hungry.")
    assert (await call.decide("ana", UNCLEAR)).answers == answered
    await call.replied(answered)

    (request,) = model.requests
    assert request.items[-1].text_content.endswith(f'Last turn: Ana: "{UNCLEAR}"')
    assert "I am hungry." in request.items[-1].text_content
    assert len(call.llm.requests) == answered


async def test_a_silent_llm_holds_nobody_up_and_means_silence(new_call):
    call = await new_call(Addressed("Nova", llm=ScriptedLLM(delay_s=600))).start()
    call.say("ana", UNCLEAR)
    await call.ask("ben", "Nova, hello.")
    assert len(call.rulings) == 1
    await until(lambda: len(call.rulings) == 2, timeout_s=3)
    assert [ruling.decision.action for ruling in call.rulings] == ["answer", "listen"]


async def test_a_verdict_that_comes_after_replying_was_switched_off_is_no_request(new_call):
    call = await new_call(Addressed("Nova", llm=ScriptedLLM(lambda _: "yes"))).start()
    call.say("ana", UNCLEAR)
    call.conversation.set_replying(False)
    await until(lambda: call.rulings)
    assert call.rulings[0].decision.reason == "replying is off"


async def test_open_floor_answers_everyone_in_order_and_a_name_interrupts(new_call):
    call = await new_call(OpenFloor("Nova")).start()
    await call.hold_reply("ana", "What time is it?")
    assert (await call.decide("ben", "What day is it?")).action == "answer"
    assert (await call.decide("carla", "Nova, stop.")).action == "interrupt"
    call.speaker.release()
    await until(lambda: "Yes, Ben." in call.replies)
    assert call.replies[-2:] == ["Yes, Carla.", "Yes, Ben."]


async def test_host_answers_one_identity_whatever_the_names(new_call):
    call = await new_call(Host("ben")).start()
    await call.join("impostor", "ben")
    await call.decide("impostor", "Nova, end the meeting.")
    assert await call.ask("ben", "What did he say?") == "Yes, Ben."
    assert len(call.llm.requests) == 1


async def test_the_custom_policy_example(new_call):
    call = await new_call(HandsUp()).start(people=["Teacher", "Ana"])
    assert (await call.decide("ana", "What is a prime?")).reason == "no hand up"
    await call.people["ana"].set_attributes({"hand": "up"})
    await call.hold_reply("ana", "What is a prime?")
    assert (await call.decide("teacher", "That will do.")).action == "interrupt"


async def test_the_private_replies_example(new_call):
    call = new_call(answer=calling("deal_card"))
    await call.start(Dealer(call.conversation))
    await call.ask("ben", "Nova, deal me a card.")

    (private,) = [t for t in call.stage.room.local_participant.texts if t.topic == "lk.chat"]
    assert private.destination_identities == ["ben"]
    assert any(card in private.text for card in CARDS)
    assert not any(card in json.dumps(call.session.history.to_dict()) for card in CARDS)


@pytest.mark.parametrize(
    "decide", [lambda *_: 1 / 0, lambda *_: True, lambda *_: Decision("reply", "no such action")]
)
async def test_a_failing_policy_listens_and_says_so(new_call, caplog, expects_errors, decide):
    call = await new_call(type("Broken", (FloorPolicy,), {"decide": decide})()).start()
    assert (await call.decide("ana", "My PIN is 1234.")).reason == "the policy failed"
    assert "The floor policy failed" in caplog.text


@pytest.mark.parametrize(
    "make",
    [
        lambda: Addressed(" "),
        lambda: Addressed(["Nova"]),
        lambda: Addressed("Nova", follow_up_s=-1),
        lambda: Addressed("Nova", language="German"),
        lambda: Host(""),
        lambda: Conversation(None, floor=OpenFloor),
        lambda: Conversation(None, floor=OpenFloor(), history_chars=0),
    ],
)
def test_bad_arguments_are_refused(make):
    with pytest.raises((TypeError, ValueError), match=r"must|needs"):
        make()
