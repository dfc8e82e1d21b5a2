import pytest

from livekit_vibeasr import Gap, Speaker, Utterance
from livekit_vibeasr.core.transcript import EVERYONE
from livekit_vibeasr.notes.minutes import build_minutes, rename_speakers, summarize

from .meeting import ANA, BEN, MEI, STARTED, Replier, entry, minutes_of


def build(utterances, **options):
    return build_minutes(utterances, title="", started_at=STARTED, **{"status": "final"} | options)


def test_finals_are_numbered_in_order_of_start():
    minutes = build(
        [
            Utterance("b", BEN, "Second\nline", 5, 6),
            Utterance("a", ANA, "First", 1, 7),
            Utterance("c", ANA, "A guess", 8, 9, kind="interim"),
            Utterance("d", ANA, " ", 9, 10),
        ],
        kept_live={"b"},
    )
    assert [(e.number, e.speaker_id, e.text, e.live) for e in minutes.lines] == [
        (1, "ana", "First", False),
        (2, "ben", "Second line", True),
    ]


def test_every_line_of_live_minutes_is_live():
    assert all(line.live for line in minutes_of(status="live").lines)


def test_talk_time_counts_a_persons_overlapping_tracks_once():
    spans = [(ANA, 0, 10), (ANA, 2, 4), (ANA, 8, 12), (BEN, 9, 11)]
    minutes = build([Utterance("", who, "words", *span) for who, *span in spans], attendees=[MEI])
    assert {each.id: each.talk_s for each in minutes.attendees} == {"mei": 0, "ana": 12, "ben": 2}


def test_the_length_covers_the_last_word_and_the_last_gap():
    assert minutes_of().duration_s == 34
    assert minutes_of(duration_s=60).duration_s == 60
    assert minutes_of(gaps=[Gap(EVERYONE, 50, 70, "", "down")]).duration_s == 70


def test_people_with_one_name_are_told_apart_under_their_latest_names():
    talk = [(ANA, "Hello"), (Speaker("other", "ana ruiz"), "Hello"), (BEN, "Hello")]
    minutes = minutes_of(talk, attendees=[ANA, Speaker("ben", "Benjamin")])
    assert [line.speaker for line in minutes.lines] == ["Ana Ruiz", "ana ruiz (2)", "Benjamin"]


def test_a_shared_microphone_is_listed_as_its_voices():
    talk = [(Speaker("room", "Room 1", "1"), "Hello"), (Speaker("room", "Room 2", "2"), "Hello")]
    minutes = minutes_of(talk, attendees=[Speaker("room", "Room")])
    assert [each.id for each in minutes.attendees] == ["room#1", "room#2"]


@pytest.mark.parametrize("audio", ["/tmp/mix.ogg", "../other/mix.ogg"])
def test_audio_outside_the_folder_is_refused(audio):
    with pytest.raises(ValueError, match="inside the meeting folder"):
        minutes_of(audio=audio)


def test_highlights_quote_the_sentences_that_sound_like_decisions_and_commitments():
    assert [(each.kind, each.line, each.quote) for each in minutes_of().highlights] == [
        ("decision", 3, "Then we agreed to move the launch to Friday."),
        ("commitment", 5, "I'll send the results by Thursday noon."),
        ("decision", 6, "我们决定用Kubernetes部署新版本。"),
        ("commitment", 6, "我来写迁移文档，下周三之前完成。"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Have we decided on the vendor?",
        "We haven't decided on the vendor.",
        "I will not sign the contract.",
        "I'll be honest, the demo was slow.",
        "I will.",
        "我们还没决定发布日期。",
        "我不同意这个方案。",
        "对我来说这个太贵了。",
    ],
)
def test_questions_and_refusals_are_not_highlighted(text):
    assert not minutes_of([(ANA, text)]).highlights


async def test_renaming_reaches_everything_but_what_was_said():
    action = entry("Ben's Bentley: 请Ben重测", [3], "rerun the load test", owner="Ben")
    before = await summarize(minutes_of(), Replier({"action_items": [action]}))

    after = rename_speakers(before, {"Ben": r"Bo \1"})

    [item] = after.action_items
    assert (item.text, item.owner) == (r"Bo \1's Bentley: 请Bo \1重测", r"Bo \1")
    assert item.quote == "Ben, please rerun the load test."
    assert after.attendees[1].name == after.lines[1].speaker == r"Bo \1"
    assert [line.text for line in after.lines] == [line.text for line in before.lines]


async def test_names_can_be_swapped_and_a_longer_name_is_spared():
    talk = [(Speaker(name, name), "The budget is approved") for name in ("Al", "Bo", "Al Lee")]
    reply = {"summary": [entry("Al told Bo and Al Lee", [1], "budget is approved")]}
    minutes = await summarize(minutes_of(talk), Replier(reply))
    swapped = rename_speakers(minutes, {"Al": "Bo", "Bo": "Al"})
    assert swapped.summary[0].text == "Bo told Al and Al Lee"


def test_a_bad_rename_says_what_is_wrong():
    with pytest.raises(ValueError, match="this meeting has 'Ana Ruiz', 'Ben', '李梅'"):
        rename_speakers(minutes_of(), {"Zoe": "Z"})
    with pytest.raises(ValueError, match="empty"):
        rename_speakers(minutes_of(), {"ben": "\n"})
