"""Gathering utterances into turns, with no session and no clock."""

from livekit_vibeasr import Speaker, Turn, Utterance
from livekit_vibeasr.conversation.floor.turns import STALE_S, TurnAssembler
from livekit_vibeasr.core.endpointing import AFTER_NAME_S, MAX_TURN_CHARS

ANA, BEN = Speaker("ana", "Ana"), Speaker("ben", "Ben")
HOLD_S = 1.5


def assembler():
    return TurnAssembler(only_name=lambda text: text == "Nova.")


def say(turns, speaker, text, start_s, **fields):
    """Add an utterance that lasts one second, as it ends."""
    key, end_s = f"{speaker.id} {start_s}", start_s + 1
    fields["hold_s"] = HOLD_S if text.endswith(",") else 0
    turns.add(
        Utterance(key, speaker, text, start_s, end_s, track_id=speaker.identity, **fields), end_s
    )


def finished(turns, now_s):
    return [turn.text for turn in turns.take_finished(now_s)]


def test_a_finished_sentence_is_a_turn_at_once_and_only_once():
    say(turns := assembler(), ANA, " Hello. ", 0)
    assert turns.take_finished(1) == [Turn(ANA, "Hello.", 0, 1)]
    assert not turns.take_finished(100)


def test_an_unfinished_sentence_is_held_until_its_deadline():
    say(turns := assembler(), ANA, "Well,", 0)
    assert min(turns.deadlines()) == 1 + HOLD_S
    assert not finished(turns, 0.99 + HOLD_S)
    assert finished(turns, 1 + HOLD_S) == ["Well,"]


def test_the_bare_name_waits_for_its_request():
    say(turns := assembler(), ANA, "Nova.", 0)
    assert not finished(turns, 0.99 + AFTER_NAME_S)
    assert finished(turns, 1 + AFTER_NAME_S) == ["Nova."]


def test_speech_that_resumes_during_the_hold_joins_the_turn_however_long_it_takes():
    say(turns := assembler(), ANA, "Well,", 0, replayed=True)
    turns.speech_started("ana", "ana", 2, 2)
    assert not finished(turns, 9)
    say(turns, ANA, "yes.", 9)
    assert turns.take_finished(10) == [Turn(ANA, "Well, yes.", 0, 10, replayed=True)]


def test_a_noise_during_the_hold_does_not_extend_it():
    say(turns := assembler(), ANA, "Well,", 0)
    turns.speech_started("ana", "ana", 1.5, 1.5)
    turns.speech_ended("ana", 2)
    assert not finished(turns, 2)
    assert finished(turns, 1 + HOLD_S) == ["Well,"]


def test_a_monologue_stays_open_until_its_speech_ends():
    say(turns := assembler(), ANA, "One.", 0, ends_turn=False)
    assert not finished(turns, 60)
    turns.speech_ended("ana", 61)
    assert finished(turns, 61) == ["One."]


def test_a_monologue_past_the_limit_is_ended_with_all_its_words():
    say(turns := assembler(), ANA, "a" * MAX_TURN_CHARS, 0, ends_turn=False)
    assert not finished(turns, 1)
    say(turns, ANA, "b,", 1, ends_turn=False)
    assert finished(turns, 2) == ["a" * MAX_TURN_CHARS + " b,"]


def test_one_persons_speech_neither_ends_nor_extends_anothers_turn():
    say(turns := assembler(), ANA, "Well,", 0)
    say(turns, BEN, "Yes.", 0.5)
    assert finished(turns, 1.5) == ["Yes."]
    turns.speech_started("ben", "ben", 2, 2)
    assert finished(turns, 1 + HOLD_S) == ["Well,"]


def test_on_a_shared_microphone_the_text_shows_who_resumed():
    say(turns := assembler(), ANA.with_voice("S1"), "Well,", 0)
    turns.speech_started("ana", "ana", 1.5, 1.5)
    assert not finished(turns, 4)
    say(turns, ANA.with_voice("S2"), "I think", 3, kind="interim")
    assert finished(turns, 4) == ["Well,"]


def test_a_turn_in_progress_has_its_finals_and_the_latest_interim():
    say(turns := assembler(), ANA, "Well,", 0)
    for text, kind, paused, likely_whole in [
        ("may", "interim", False, False),
        ("maybe,", "preflight", True, False),
        ("maybe not.", "preflight", True, True),
    ]:
        say(turns, ANA, text, 1, kind=kind)
        assert turns.in_progress(2) == [(Turn(ANA, f"Well, {text}", 0, 2), paused, likely_whole)]
    assert not turns.in_progress(2 + STALE_S)


def test_a_withdrawn_interim_makes_no_turn():
    say(turns := assembler(), ANA, "uh", 0, kind="interim")
    say(turns, ANA, "", 0, kind="interim")
    assert not turns.in_progress(1)
    turns.speech_ended("ana", 1)
    assert not finished(turns, 1)
    assert not turns.deadlines()
