import pytest

from livekit_vibeasr import Gap, Speaker, Utterance
from livekit_vibeasr.core.transcript import EVERYONE
from livekit_vibeasr.notes.minutes import build_minutes, rename_speakers, summarize
from livekit_vibeasr.notes.minutes.labels import labels_in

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


def chat(*messages):
    return [Utterance(f"m{n}", who, text, 11 + n, 11 + n) for n, (who, text) in enumerate(messages)]


def test_nothing_is_guessed_from_wording():
    minutes = minutes_of()
    assert not (minutes.highlights or minutes.decisions or minutes.action_items)


def test_a_typed_message_is_a_line_in_its_place_but_no_talk_time():
    minutes = minutes_of(chat=chat((Speaker("zoe", "Zoe"), "See the dashboard")), status="live")
    line = minutes.lines[3]
    assert (line.speaker, line.typed, line.live) == ("Zoe", True, False)
    assert {each.name: each.talk_s for each in minutes.attendees}["Zoe"] == 0


@pytest.mark.parametrize(
    ("task", "owner"),
    [
        ("Book the room", "李梅"),
        ("Benchmark the cache", "李梅"),
        ("@ben book the room", "Ben"),
        ("Ana to book the room", "Ana Ruiz"),
        ("Ana Ruiz: book the room", "Ana Ruiz"),
    ],
)
def test_a_typed_task_is_its_authors_unless_it_names_someone(task, owner):
    [item] = minutes_of(chat=chat((MEI, f"/action {task}"))).action_items
    assert (item.text, item.owner, item.entered, item.line) == (task, owner, True, 4)


def test_only_a_typed_command_with_text_is_an_item():
    messages = chat((BEN, "/decision"), (BEN, "/decisions are hard"), (BEN, "/Decision Ship it"))
    minutes = minutes_of([(ANA, "/decision Spoken")], chat=messages)
    assert [item.text for item in minutes.decisions] == ["Ship it"]


async def test_entered_items_outlast_the_llm_and_are_not_listed_twice():
    minutes = minutes_of(chat=chat((BEN, "/decision Ship from the main branch")))
    own = entry("They ship from main", [4], "Ship from the main branch")
    later = entry("Use Kubernetes", [7], "决定用Kubernetes部署", replaces=[own])

    noted = await summarize(minutes, Replier({"decisions": [own, later]}))
    failed = await summarize(noted, Replier("No."))

    assert [(e.text, e.entered, e.replaces) for e in noted.decisions] == [
        ("Ship from the main branch", True, ()),
        ("Use Kubernetes", False, ()),
    ]
    assert noted.decisions[0].revised.line == 7
    assert failed.decisions == minutes.decisions


@pytest.mark.parametrize(
    ("code", "name", "speech"),
    [
        ("zh", "简体中文", "我们下周发布这个版本，你觉得有问题吗？"),
        ("en", "British English", "I think that we should ship it this week."),
        ("fr", "français", "Je pense que nous devons livrer la version dans une semaine."),
        ("de", "German", "Ich denke, wir sollten die Version nicht vor Freitag ausliefern."),
        ("it", "it-IT", "Penso che non abbiamo tempo per questo rilascio."),
        ("ja", "Japanese", "来週このバージョンをリリースしたいと思います。"),
        ("ko", "ko", "그럼 제가 다음 주에 새 버전을 배포하겠습니다."),
        ("pt", "Brazilian Portuguese", "Então eu acho que não temos tempo para isso."),
        ("ru", "Русский", "Я думаю, что мы выпустим это в пятницу."),
        ("es", "Spanish", "Creo que el lanzamiento es el viernes, pero no hay tiempo."),
        ("en", "Welsh", "Myślę, że wydamy nową wersję dopiero jutro."),
    ],
)
async def test_headings_follow_the_language_that_is_set_or_else_spoken(code, name, speech):
    assert minutes_of([(ANA, speech)]).language == code
    assert minutes_of(language=name).language == code
    assert (await summarize(minutes_of(), Replier({"summary": []}), language=name)).language == code
    assert labels_in(code).keys() >= labels_in("en").keys()


async def test_renaming_reaches_everything_but_what_was_said():
    action = entry("Ben's Bentley: 请Ben重测", [3], "rerun the load test", owner="Ben")
    before = await summarize(minutes_of(), Replier({"action_items": [action]}))

    after = rename_speakers(before, {"Ben": r"Bo \1"})

    [item] = after.action_items
    assert (item.text, item.owner) == (r"Bo \1's Bentley: 请Bo \1重测", r"Bo \1")
    assert item.quote == "Ben, please rerun the load test."
    assert after.attendees[1].name == after.lines[1].speaker == r"Bo \1"
    assert [line.text for line in after.lines] == [line.text for line in before.lines]


async def test_renaming_reaches_shared_tasks_points_and_history():
    note = entry("Ben reruns it", [3], "rerun the load test")
    reply = {
        "decisions": [entry("Friday", [3], "move the launch", replaces=[note])],
        "action_items": [note | {"owners": ["Ana", "Ben"]}],
        "topics": [note | {"points": [note | {"text": "Ben tests"}]}],
    }
    after = rename_speakers(await summarize(minutes_of(), Replier(reply)), {"Ben": "Bo"})
    assert after.action_items[0].owner == "Ana Ruiz, Bo"
    assert after.decisions[0].replaces[0].text == "Bo reruns it"
    assert after.topics[0].points[0].text == "Bo tests"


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
