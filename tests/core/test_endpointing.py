import math

import pytest

from livekit_vibeasr.core.endpointing import TurnEvidence, is_too_long, turn_ends_in_s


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
        (TurnEvidence(unfinished=True), 2),
        (TurnEvidence(resumed_after_s=0, num_chars=8001), 0),
    ],
)
def test_a_turn_ends_by_its_evidence(evidence, wait_s):
    assert turn_ends_in_s(evidence) == wait_s


def test_a_monologue_is_cut_sooner_at_a_break():
    assert [is_too_long(s, at_break=True) for s in (19, 20)] == [False, True]
    assert [is_too_long(s, at_break=False) for s in (27, 28)] == [False, True]
