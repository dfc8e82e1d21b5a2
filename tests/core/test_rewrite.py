import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livekit_vibeasr.core.rewrite import Rewriter, tidy_replacements
from livekit_vibeasr.core.transcript import Speaker, TimedWord, Utterance


def rewrite(text, replace=None, language=None):
    """Word n is said from n to n + 0.5 s. A `language` turns numerals on."""
    words = tuple(TimedWord(word, n, n + 0.5) for n, word in enumerate(text.split()))
    rewriter = Rewriter(tidy_replacements(replace or {}), bool(language), language)
    result = rewriter.apply(Utterance("", Speaker("", ""), text, 0, len(words), words=words))
    assert [word.text for word in result.words] == result.text.split()
    return result


@pytest.mark.parametrize(
    ("replace", "heard", "written"),
    [
        ({"Cuba flow": "Kubeflow"}, "On cuba flow, or Cuba-Flow's?", "On Kubeflow, or Kubeflow's?"),
        ({"Cuba flow": "Kubeflow"}, "Scuba flow. Cuba flows. In Cuba. Flow", None),
        ({"can": "tin", "t": "tea"}, "I can't", None),
        ({"a": "b", "b": "c"}, "a b", "b c"),
        ({"live": "LIVE", "live kit": "LiveKit"}, "live kit is live", "LiveKit is LIVE"),
        ({"C++": r"\1 (.*)", "it's": "it is"}, "C or C++, it’s", r"C or \1 (.*), it is"),
        ({"库巴": "Kube", "flow": "Flow"}, "用库巴flow吧", "用KubeFlow吧"),
        ({"müller": "Mueller"}, "'MÜLLER' Müllers", "'Mueller' Müllers"),
    ],
)
def test_a_replacement_takes_whole_words_in_any_case_once(replace, heard, written):
    assert rewrite(heard, replace).text == (written or heard)


def test_new_words_cover_the_time_of_the_words_that_they_replace():
    replace = {"Cuba flow": "Kubeflow", "asap": "very soon", "an a": "Ana B"}

    words = rewrite("use Cuba flow, asap an a four oh four.", replace, "en").words

    assert [(word.text, word.start_s, word.end_s) for word in words] == [
        ("use", 0, 0.5),
        ("Kubeflow,", 1, 2.5),
        ("very", 3, 3.25),
        ("soon", 3.25, 3.5),
        ("Ana", 4, 4.5),
        ("B", 5, 5.5),
        ("404.", 6, 8.5),
    ]


@pytest.mark.parametrize(
    ("language", "heard", "written"),
    [
        ("en", "Twenty-five dollars and two cents", "25 dollars and 2 cents"),
        ("en-GB", "oh two oh seven nine four six, double oh one", "0207946001"),
        ("en", "one eight hundred five five five zero one nine nine", "18005550199"),
        ("en", "Seven, zero, zero, two, three.", "70023."),
        ("en", "Five, oh, two, one", "5021"),
        ("en", "forty two fifty five zero nine", "425509"),
        ("en", "twenty double five, extension triple two", "2055, extension 222"),
        ("en", "extension double five", "extension 55"),
        ("en", "4 1 one one", "4111"),
        ("en", "nineteen oh five", "1905"),
        ("en", "Oh, five five five. Six", "Oh, 555. 6"),
        ("en", "June five twenty twenty four", "June 5 20 24"),
        ("en", "ten fifteen twenty minutes", "10 15 20 minutes"),
        ("en", "Oh twenty five dollars", "Oh 25 dollars"),
        ("en", "two five dollar bills", "2 5 dollar bills"),
        ("en", "ten, twenty, thirty, forty", "10, 20, 30, 40"),
        ("en", "a hundred and five, or three point one four", "105, or 3.14"),
        ("en", "for thirty seconds", "for 30 seconds"),
        ("en", "One.", "1."),
        ("en", "No one knows. Oh one more thing. Oh oh oh", None),
        ("en", "hundreds of millions, 2.5 million, the twenty first, a second", None),
        ("en", "one point five million, half a million", "1.5 million, half a million"),
        ("en", "a quarter of a million, a few hundred, several thousand", None),
        ("de", "eine halbe Million, hundert Euro", "eine halbe Million, 100 Euro"),
        ("fr", "dix pour cent de cent euros", "10 pour cent de 100 euros"),
        ("de", "null null dreißig, ein Haus, einundzwanzig", "0030, ein Haus, 21"),
        ("es", "siete cero cero dos tres y una casa", "70023 y una casa"),
        ("fr", "zéro six douze quatre-vingt-dix, un vélo neuf", "061290, un vélo neuf"),
        ("fr", "neuf cents euros", "900 euros"),
        ("it", "sei qui alle ventitré", "sei qui alle 23"),
        ("nl", "nul zes een twee", "0612"),
        ("pt", "vinte e cinco", "25"),
        ("da", "nul syv tre", "073"),
    ],
)
def test_numbers_become_digits(language, heard, written):
    assert rewrite(heard, language=language).text == (written or heard)


DIGITS = {
    "en": "zero one two three four five six seven eight nine",
    "de": "null eins zwei drei vier fünf sechs sieben acht neun",
    "es": "cero uno dos tres cuatro cinco seis siete ocho nueve",
    "fr": "zéro un deux trois quatre cinq six sept huit neuf",
    "it": "zero uno due tre quattro cinque sei sette otto nove",
    "nl": "nul een twee drie vier vijf zes zeven acht negen",
    "pt": "zero um dois três quatro cinco seis sete oito nove",
    "da": "nul en to tre fire fem seks syv otte ni",
}


@pytest.mark.parametrize("language", DIGITS)
@given(st.text("0123456789", min_size=4, max_size=19), st.sampled_from([" ", ", ", "-"]))
def test_a_dictated_number_keeps_every_digit(language, number, separator):
    heard = separator.join(DIGITS[language].split()[int(digit)] for digit in number)

    assert rewrite(f"OK {heard}.", language=language).text == f"OK {number}."


@given(
    st.lists(
        st.sampled_from(
            "a oh one two, 7 twenty hundred million point and double Cuba flow flow. x-two".split()
        )
    )
)
def test_word_times_stay_in_order_and_inside_the_utterance(heard):
    words = rewrite(" ".join(heard), {"Cuba flow": "Kube flow two", "x": "y"}, "en").words

    times = [0, *(at_s for word in words for at_s in (word.start_s, word.end_s)), len(heard)]
    assert all(earlier <= later for earlier, later in itertools.pairwise(times))


def test_a_replacement_keeps_its_number_in_words():
    text = rewrite("formula two at two", {"formula two": "Formula Two"}, "en").text

    assert text == "Formula Two at 2"


@pytest.mark.parametrize("replace", [["a"], {"a": 1}, {" ": "a"}, {"a": ""}, {"a": "b" * 201}])
def test_a_bad_replacement_is_refused(replace):
    with pytest.raises((TypeError, ValueError), match=r"^replace "):
        tidy_replacements(replace)


@pytest.mark.parametrize("language", ["zh", None])
def test_numerals_in_an_unknown_language_are_refused(language):
    with pytest.raises(ValueError, match="da, de, en"):
        Rewriter(numerals=True, language=language)


def test_a_joined_number_is_as_uncertain_as_its_least_certain_digit():
    digits = [("four", 0.9), ("two", 0.3), ("seven", 0.8)]
    words = tuple(TimedWord(text, n, n + 1, sure) for n, (text, sure) in enumerate(digits))
    said = Utterance("1", Speaker("ana", "Ana"), "four two seven", 0, 3, words=words)

    assert Rewriter((), True, "en").apply(said).words == (TimedWord("427", 0, 3, 0.3),)
