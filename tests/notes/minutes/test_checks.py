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
        ([7], "move the launch to Friday"),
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
def test_a_quote_that_was_not_said_near_the_cited_lines_is_rejected(lines, quote):
    assert fault(lines, quote) == "quote"


@pytest.mark.parametrize("quote", [None, "", "...", "the", "load test", "Yes, I think so", "决定"])
def test_a_trivial_quote_proves_nothing(quote):
    assert fault([2, 4, 6], quote) == "quote"


@pytest.mark.parametrize(
    ("lines", "layout"),
    [
        ([3], "(At line 176-181) @"),
        ([], "(At line 2-4) @"),
        ([99], 'Line 3: "@"'),
        ([3], "[3] @"),
        ([3], "@ (lines 3, 4)"),
    ],
)
def test_a_line_reference_in_a_quote_is_overlooked_but_an_invention_is_not(lines, layout):
    item = check(lines, layout.replace("@", "move the launch"))
    assert (item.line, item.quote) == (3, "Then we agreed to move the launch to Friday.")
    assert fault(lines, layout.replace("@", "move the launch to Monday")) == "quote"
    assert fault(lines, layout.replace("@", "")) == "quote"


def test_a_line_that_the_speaker_named_stays_in_the_quote():
    assert check([1], "Line 4: it stops", [(ANA, "Line 4: it stops at noon.")]).line == 1


@pytest.mark.parametrize("lines", [[0], [99]])
def test_a_short_quote_with_invented_line_numbers_is_rejected(lines):
    assert fault(lines, "move the launch to Friday") == "lines"


@pytest.mark.parametrize(
    ("lines", "quote", "expected"),
    [
        ([4], "move the launch", (3, 4)),
        ([3, 99], "move the launch", (3,)),
        ("1-2", "move the launch", (1, 2, 3)),
        ([7], "agreed to move the launch to Friday", (3,)),
        ([], "agreed to move the launch to Friday", (3,)),
    ],
)
def test_wrong_line_numbers_are_repaired(lines, quote, expected):
    item = check(lines, quote)
    assert (item.line, item.lines) == (3, expected)


def test_words_that_were_said_twice_are_taken_from_the_line_cited():
    assert check([3], "ship the build", [(ANA, "We ship the build.")] * 4).line == 3


def test_a_quote_may_leave_out_hesitations_and_a_listeners_noises():
    talk = [(ANA, "We we ship, um, the"), (BEN, "Mm-hmm."), (ANA, "new build.")]
    assert check([1], "we ship the new build", talk).quote == "We we ship, um, the new build."


def test_a_quote_may_skip_a_false_start_but_no_more():
    assert check([1], "ship on Friday", [(ANA, "We ship on Fr on Friday.")]).line == 1
    assert fault([1], "ship on Friday", [(ANA, "We ship on Monday, not on Friday.")]) == "quote"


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


@pytest.mark.parametrize("owner", ["Zoe", "Ana Ruiz", "李梅", "Ben Carter", "everyone"])
def test_an_invented_owner_is_left_blank(owner):
    assert check([5], "send the results", owner=owner).owners == ()


@pytest.mark.parametrize(
    ("owners", "expected"),
    [
        (["Ana", "Ben"], [("Ana Ruiz", "ana"), ("Ben", "ben")]),
        ("Ana and Ben", [("Ana Ruiz", "ana"), ("Ben", "ben")]),
        ("Zoe, Ben, and ben", [("Ben", "ben")]),
    ],
)
def test_each_of_several_owners_is_checked(owners, expected):
    item = check([3], "rerun the load test", owners=owners)
    assert [(each.name, each.id) for each in item.owners] == expected


@pytest.mark.parametrize("owner", ["everyone", "All", "the whole team", "alle"])
def test_a_task_can_be_everyones(owner):
    item = check([1], "read the draft", [(ANA, "Could you all read the draft?")], owner=owner)
    assert (item.owner, item.owner_id) == ("Everyone", None)


@pytest.mark.parametrize("owner", ["Ben", "Eva"])
def test_a_name_with_a_contraction_is_a_name(owner):
    talk = [(ANA, f"{owner}'s going to find a interpreter."), (BEN, "Thanks.")]
    assert check([1], "going to find an interpreter", talk, owner=owner).owner == owner


def test_whoever_says_yes_to_a_task_can_own_it():
    talk = [(ANA, "Could you send the results?"), (BEN, "Yeah, sure.")]
    assert check([1], "send the results", talk, owner="Ben").owner_id == "ben"


def test_a_name_that_is_also_a_word_is_not_vouched_for_by_that_word():
    talk = [(ANA, "I will send the results."), (Speaker("will", "Will"), "Thanks.")]
    asked = [(ANA, "Will, send the results."), *talk]
    assert check([1], "send the results", asked, owner="Will").owner_id == "will"
    assert check([1], "send the results", talk, owner="Will").owner is None


def test_a_shared_first_name_does_not_pick_one_of_its_bearers():
    talk = [(BEN, "Ana, send the results."), (ANA, "Me?"), (Speaker("lee", "Ana Lee"), "Me?")]
    assert check([1], "send the results", talk, owner="Ana Lee").owner is None
    assert check([1], "send the results", talk, owner="Ana").owner_id is None


def test_citing_every_line_does_not_vouch_for_an_owner():
    talk = [(BEN, "I'll send the results."), *[(BEN, "More.")] * 10, (ANA, "Bye.")]
    assert check(list(range(1, 13)), "send the results", talk, owner="Ana Ruiz").owner is None


def test_a_due_date_that_was_not_spoken_is_left_blank():
    assert check([5], "send the results", due="Thursday noon").due == "Thursday noon"
    assert check([6], "我来写迁移文档", due="下周三").due == "下周三"
    for due in ("none", "Monday", "next Thursday", "2026-03-05", "by"):
        assert check([5], "send the results", due=due).due is None


def test_a_deadline_may_have_been_corrected():
    talk = [(BEN, "I'll send the results by the end of the month."), (ANA, "Of June, you mean.")]
    assert check([1], "send the results", talk, due="end of June").due == "end of June"
