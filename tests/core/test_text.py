import pytest

from livekit_vibeasr.core.text import ends_sentence, find_phrase, tokenize, word_keys


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("We CAN’T pay 1.5, or 1,000.", ["we", "can't", "pay", "1.5", "or", "1,000"]),
        ("周五ＯＫ吗？", ["周", "五", "ok", "吗"]),
        ("नमस्ते दुनिया।", ["नमस्ते", "दुनिया"]),
        (" … ", []),
    ],
)
def test_words_ignore_case_width_and_punctuation(text, keys):
    assert word_keys(text) == keys


def test_a_token_points_at_its_spelling():
    text = " Well, Zoë?"
    assert [text[token.start : token.end] for token in tokenize(text)] == ["Well", "Zoë"]


def test_a_phrase_is_found_only_as_whole_words():
    said = word_keys("Restart it, then start it again")
    assert find_phrase(["start", "it"], said) == 3
    assert find_phrase(["art", "it"], said) is None
    assert find_phrase([], said) is None


def test_a_sentence_ends_at_a_stop_a_question_or_an_exclamation():
    assert all(map(ends_sentence, ["Yes.", "Why? ", "Go!\n", "好。", "吗？", "好！"]))
    assert not any(map(ends_sentence, ["", " ", "Yes,", "It is 1.5", "好，"]))
