"""The order in which a conversation takes chat messages."""

import contextlib

import pytest

from livekit_vibeasr.conversation.chat import RoomChat
from livekit_vibeasr.room import message_order
from tests.support.listening import listening
from tests.support.rooms import open_stage
from tests.support.serving import until


@pytest.fixture
async def typing():
    """Ana, and the messages that have been taken."""
    taken = []
    async with open_stage() as stage, listening(stage.room) as heard:
        chat = RoomChat(heard.listener, lambda _, text: taken.append(text))
        async with contextlib.aclosing(chat):
            chat.join(stage.room)
            yield await stage.join("ana"), taken


async def test_messages_are_taken_in_the_order_in_which_they_began(typing):
    ana, taken = typing
    for text, takes_s in {"one": 0.1, "two": 0.0, "three": 0.05, "four": 0.0}.items():
        await ana.type(text, takes_s)
    await until(lambda: len(taken) == 4)

    assert taken == ["one", "two", "three", "four"]


async def test_a_message_that_never_ends_does_not_hold_up_the_next(typing, monkeypatch):
    monkeypatch.setattr(message_order, "WAIT_S", 0.01)
    ana, taken = typing
    await ana.type("one", takes_s=3600)
    await ana.type("two")

    assert await until(lambda: taken) == ["two"]
