import pytest

from livekit_vibeasr import Speaker
from livekit_vibeasr.notes.minutes.checks import Checker, Rejected

from .meeting import ANA, BEN, TALK, entry, minutes_of


def check(lines, quote, talk=TALK, **more):
    minutes = minutes_of(talk)
    return Checker(minutes.lines, minutes.attendees).item(entry("A note", lines, quote, **more))


def fault(*args, **options):
    with pytest.raises(Rejected) as caught:
        check(*args, **options)
    return caught.value.fault


@pytest.mark.parametrize(
    ("lines", "quote", "shown"),
    [
        ([3], "MOVE the launch, to friday", "Then we agreed to move the launch to Friday."),
        (["5"], "I’ll send the results", "I'll send the results by Thursday noon."),
        (6, "决定用 ｋubernetes 部署", "我们决定用Kubernetes部署新版本。"),
        ([6], "迁移文档,下周三", "我来写迁移文档，下周三之前完成。"),
        ([2], "ship on Tuesday", "The load test failed twice, so we can't ship on Tuesday."),
    ],
)
def test_a_quote_is_shown_as_the_whole_sentence_that_was_spoken(lines, quote, shown):
    assert check(lines, quote).quote == shown


@pytest.mark.parametrize(
    ("lines", "quote"),
    [
        ([3], "move the launch to Monday"),
        ([2], "move the launch to Friday"),
        ([2], "twice, so we can"),
        ([2], "oad test failed twice"),
        ([7], "approve the 1"),
        ([7], "the 15 percent discount"),
        ([3], "we agreed ... launch to Friday"),
        ([6], "我们决定不用Kubernetes"),
        ([2, 3], "ship on Tuesday. Then we agreed"),
        ([2, 5], "ship on Tuesday. I'll send"),
    ],
)
def test_a_quote_that_was_not_said_in_the_cited_lines_is_rejected(lines, quote):
    assert fault(lines, quote) == "quote"


@pytest.mark.parametrize("quote", [None, "", "...", "the", "load test", "Yes, I think so", "决定"])
def test_a_trivial_quote_proves_nothing(quote):
    assert fault([2, 4, 6], quote) == "quote"


@pytest.mark.parametrize("lines", [[], [0], [-1], [99], [3, 99]])
def test_invented_line_numbers_are_rejected(lines):
    assert fault(lines, "move the launch to Friday") == "lines"


def test_a_quote_may_run_on_into_the_speakers_next_line():
    item = check([1, 2], "ship the new build", [(ANA, "We will ship the"), (ANA, "new build.")])
    assert (item.quote, item.line, item.lines) == ("We will ship the new build.", 1, (1, 2))


def test_text_without_punctuation_is_widened_only_so_far():
    text = " ".join(f"w{n}" for n in range(100))
    quote = check([1], "w50 w51 w52", [(ANA, text)]).quote.split()
    assert (quote[0], quote[-1]) == ("w35", "w67")


@pytest.mark.parametrize(
    ("lines", "quote", "owner", "expected"),
    [
        ([5], "send the results", "ben", ("Ben", "ben")),
        ([3], "rerun the load test", "Ben", ("Ben", "ben")),
        ([3], "rerun the load test", "Ana", ("Ana Ruiz", "ana")),
        ([6], "我来写迁移文档", "李梅", ("李梅", "mei")),
        ([7], "has to approve", "Legal", ("Legal", None)),
        ([7], "has to approve", "N/A", (None, None)),
        ([7], "has to approve", "we", (None, None)),
    ],
)
def test_an_owner_speaks_or_is_named_in_the_cited_lines(lines, quote, owner, expected):
    item = check(lines, quote, owner=owner)
    assert (item.owner, item.owner_id) == expected


@pytest.mark.parametrize("owner", ["Zoe", "Ana Ruiz", "李梅", "Ben Carter", "Ben and Zoe"])
def test_an_invented_owner_is_rejected(owner):
    assert fault([5], "send the results", owner=owner) == "owner"


def test_a_name_that_is_also_a_word_is_not_vouched_for_by_that_word():
    talk = [(ANA, "I will send the results."), (Speaker("will", "Will"), "Thanks.")]
    asked = [(ANA, "Will, send the results."), *talk]
    assert check([1], "send the results", asked, owner="Will").owner_id == "will"
    assert fault([1], "send the results", talk, owner="Will") == "owner"


def test_a_shared_first_name_does_not_pick_one_of_its_bearers():
    talk = [(BEN, "Ana, send the results."), (ANA, "Me?"), (Speaker("lee", "Ana Lee"), "Me?")]
    assert fault([1], "send the results", talk, owner="Ana Lee") == "owner"
    assert check([1], "send the results", talk, owner="Ana").owner_id is None


def test_citing_every_line_does_not_vouch_for_an_owner():
    talk = [(BEN, "I'll send the results."), *[(BEN, "More.")] * 10, (ANA, "Bye.")]
    assert fault(list(range(1, 13)), "send the results", talk, owner="Ana Ruiz") == "owner"


def test_a_due_date_must_have_been_spoken():
    assert check([5], "send the results", due="Thursday noon").due == "Thursday noon"
    assert check([6], "我来写迁移文档", due="下周三").due == "下周三"
    assert check([5], "send the results", due="none").due is None
    for due in ("Friday", "2026-03-05", "by"):
        assert fault([5], "send the results", due=due) == "due"
