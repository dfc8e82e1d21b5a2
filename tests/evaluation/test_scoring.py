import pytest

pytest.importorskip("meeteval")

from livekit_vibeasr.evaluation import scoring
from livekit_vibeasr.evaluation.scoring import Errors, row

REFERENCE = [row("a", "ana", 0, 2, "Good morning!"), row("a", "ben", 10, 12, "Hello there.")]


def test_each_measure_sees_its_own_kind_of_error():
    merged = [row("a", "x", 0, 2, "good morning"), row("a", "x", 10, 12, "hello there")]
    late = [row("a", "x", 0, 2, "good morning"), row("a", "y", 18, 20, "hello there")]
    measures = scoring.wer, scoring.cpwer, scoring.tcpwer

    assert [measure(REFERENCE, merged) for measure in measures] == [0, 100, 100]
    assert [measure(REFERENCE, late) for measure in measures] == [0, 0, 100]
    # The collars leave 1.5 s of each reference segment.
    assert scoring.speaker_errors(REFERENCE, merged, 20) == Errors(1.5, 3.0)
    assert scoring.speaker_errors(REFERENCE, late, 20) == Errors(1.5 + 2.0, 3.0)


def test_errors_are_pooled_and_an_unheard_session_counts():
    assert scoring.cpwer([*REFERENCE, row("b", "ana", 0, 1, "bye")], REFERENCE) == 20


@pytest.mark.parametrize(
    ("text", "languages", "units"),
    [
        ("Um, Mr. Lee didn’t pay twenty [noise]", (), "mister lee did not pay 20"),
        ("Um zwei Uhr, für dich.", ("de",), "um zwei uhr für dich"),
        ("你好， AI 世界。", ("zh",), "你 好 a i 世 界"),
        ("你好， AI", ("en", "zh"), "你 好 ai"),
    ],
)
def test_text_is_normalised_for_its_language(text, languages, units):
    assert scoring.normalise(text, languages) == units
