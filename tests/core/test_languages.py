"""The language tables, and what they say of a text."""

from dataclasses import fields

import pytest

from livekit_vibeasr.core.languages import Language, _tables, is_backchannel, leaves_open
from livekit_vibeasr.notes.minutes.labels import _languages

OPEN_AND_WHOLE = {
    "en": ("Send it to.", "Turn the lights on."),
    "de": ("Schick das bitte an den", "Mach das Licht an"),
    "fr": ("Ajoute une réunion avec", "Envoie-le."),
    "es": ("Pon una alarma para las.", "Creo que no"),
    "it": ("Manda il file alla", "Che ore sono"),
    "pt": ("Marca uma reunião com", "Que horas são"),
    "ru": ("Напомни мне про", "Включи свет"),
    "zh": ("提醒我明天开会，然后", "现在几点了"),
    "ja": ("明日の会議の資料を", "電気をつけて"),
    "ko": ("내일 회의 자료를", "불 좀 켜 줘"),
}


def test_each_language_of_the_minutes_has_a_table_with_no_misspelt_class():
    assert _tables().keys() == _languages().keys() == OPEN_AND_WHOLE.keys()
    for table in _tables().values():
        assert table.keys() <= {"script", *(field.name for field in fields(Language))}


@pytest.mark.parametrize("code", OPEN_AND_WHOLE)
def test_an_open_sentence_is_told_whether_or_not_its_language_is_given(code):
    unfinished, whole = OPEN_AND_WHOLE[code]
    for language in (code, None):
        assert leaves_open(unfinished, language)
        assert not leaves_open(whole, language)


@pytest.mark.parametrize(
    ("text", "language", "is_open"),
    [
        ("What is the weather in", None, True),
        ("I want the, uh", None, True),
        ("Um", None, True),
        ("I would like an", None, True),
        ("What is it for", None, False),
        ("Who did you send the file to?", None, False),
        ("What should I do", None, False),
        ("No.", None, False),
        ("Uh-huh.", None, False),
        ("", None, False),
        ("Mach das Licht an", "en", False),
        ("Heizung an", "de-AT", False),
        ("Send it to", "tlh", True),
    ],
)
def test_the_words_decide_which_table_applies(text, language, is_open):
    assert leaves_open(text, language) == is_open


@pytest.mark.parametrize(
    "text",
    ["That's right", "I know", "Oh really?", "Ja genau", "Ah, d'accord.", "对对对", "そうですね"],
)
def test_a_backchannel_is_known_in_any_language(text):
    assert is_backchannel(text)
    assert not is_backchannel(f"{text} Paris")
