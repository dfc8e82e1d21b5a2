import math

import pytest

from livekit_vibeasr.core.endpointing import (
    TurnEvidence,
    floor_waits_s,
    is_too_long,
    turn_ends_in_s,
)
from livekit_vibeasr.core.transcript import Speaker, Utterance


@pytest.mark.parametrize(
    ("evidence", "wait_s"),
    [
        (TurnEvidence(), 0),
        (TurnEvidence(resumed_after_s=1.4), math.inf),
        (TurnEvidence(resumed_after_s=1.5), 0),
        (TurnEvidence("flush", resumed_after_s=0), 0),
        (TurnEvidence("voice", resumed_after_s=0), 0),
        (TurnEvidence("length", resumed_after_s=3), math.inf),
        (TurnEvidence("length"), 0),
        (TurnEvidence(text="Book a table.", silence_s=0.5), 0),
        (TurnEvidence(text="Book a table for.", silence_s=0.5), 2),
        (TurnEvidence(text="Book a table, ", silence_s=0.5), 2),
        (TurnEvidence(text="订一张桌子，", silence_s=0.5), 2),
        (TurnEvidence(text="Ich brauche einen.", silence_s=0.5), 2),
        (TurnEvidence(text="Mach das Licht an.", silence_s=0.5), 0),
        (TurnEvidence(text="Book a table for.", silence_s=3), 0),
        (TurnEvidence(text="Book a table for.", resumed_after_s=2), math.inf),
        (TurnEvidence("flush", text="Book a table for."), 0),
        (TurnEvidence(text="Seven zero.", doubt=0.75, silence_s=0.5), 1),
        (TurnEvidence(text="Seven zero.", doubt=0.25, silence_s=0.5), 0),
        (TurnEvidence(text="What is it for?", doubt=1, silence_s=0.5), 0),
    ],
)
def test_a_turn_ends_by_its_evidence(evidence, wait_s):
    assert turn_ends_in_s(evidence) == wait_s


@pytest.mark.parametrize(
    ("fields", "num_chars", "only_name", "wait_s"),
    [
        ({}, 20, False, 0),
        ({"hold_s": 0.7}, 20, False, 0.7),
        ({"hold_s": 0.7}, 5, True, 2),
        ({"ends_turn": False}, 20, False, math.inf),
        ({"ends_turn": False}, 8001, False, 0),
    ],
)
def test_a_floor_waits_as_the_final_says_and_after_a_bare_name(
    fields, num_chars, only_name, wait_s
):
    final = Utterance("id", Speaker("ana", "Ana"), "Nova.", 0, 1, **fields)
    assert floor_waits_s(final, num_chars=num_chars, only_name=only_name) == wait_s


def test_a_monologue_is_cut_sooner_at_a_break():
    assert [is_too_long(s, at_break=True) for s in (19, 20)] == [False, True]
    assert [is_too_long(s, at_break=False) for s in (27, 28)] == [False, True]
