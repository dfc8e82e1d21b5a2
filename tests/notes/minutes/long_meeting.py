"""A long scripted meeting, and a stand-in for an LLM that knows only what each request shows it."""

from .meeting import ANA, BEN, entry, minutes_of

KINDS = {"We choose": "decisions", "I will": "action_items", "Who ": "open_questions"}


def long_meeting(num_lines=2160):
    """Its first decision is reversed, and its first question answered, in its last minute."""
    said = [
        f"Measurement {n + 1} came out much as it did the last time that anyone looked at it."
        for n in range(num_lines)
    ]
    for n in range(20, num_lines - 10, 40):
        said[n] = f"We choose blue for part {n}."
        said[n + 1] = f"I will paint part {n} by Monday."
    said[1:4] = "We choose Oslo for the launch.", "Who pays for the venue?", "Who writes the talk?"
    said[-5:-1] = (
        "We choose blue for part 20.",
        "Finance pays for the venue.",
        "Oslo is fully booked in that week.",
        "We choose Lisbon for the launch.",
    )
    return minutes_of([((ANA, BEN)[n % 2], text) for n, text in enumerate(said)])


def assert_complete(minutes):
    """Every decision and task is listed once, as it stood at the end."""
    parts = range(20, len(minutes.lines) - 10, 40)
    assert (minutes.notes_failure, minutes.rejected) == (None, {})
    assert sorted(item.text for item in minutes.decisions) == sorted(
        ["We choose Lisbon for the launch.", *(f"We choose blue for part {n}." for n in parts)]
    )
    assert [old.line for item in minutes.decisions for old in item.replaces] == [2]
    assert [(item.text, item.owner, item.due) for item in minutes.action_items] == [
        (f"I will paint part {n} by Monday.", "Ben", "Monday") for n in parts
    ]
    assert [item.text for item in minutes.open_questions] == ["Who writes the talk?"]
    assert minutes.summary and 1 <= len(minutes.topics) <= 8


def take_notes(rules, rows):
    if '"changes"' in rules:
        return {"changes": list(_changes(rows))}
    if "You outline" in rules:
        points = [row.number for row in rows if row.label.startswith("point")]
        topics = [{"text": f"Subject {n}", "notes": [n]} for n in points[:: len(points) // 8 + 1]]
        return {"summary": [{"text": "They planned the launch.", "notes": [1]}], "topics": topics}
    reply = {
        section: [_note(row) for row in rows if row.text.startswith(start)]
        for start, section in KINDS.items()
    }
    facts = [_note(row) for row in rows if row is rows[-1] or row.text.startswith("Finance")]
    facts = [fact for fact in facts if not fact["text"].startswith(tuple(KINDS))]
    return reply | {"topics": [_note(rows[0]) | {"points": facts}]}


def _note(row):
    more = {"owners": [row.label], "due": "Monday"} if row.text.startswith("I will") else {}
    return entry(row.text, [row.number], row.text, **more)


def _changes(rows):
    for at, row in enumerate(rows):
        for later in rows[at + 1 :]:
            if later.text == row.text:
                yield {"note": later.number, "is": "repeated", "by": row.number}
            elif all(each.text.endswith("for the launch.") for each in (row, later)):
                yield {"note": row.number, "is": "replaced", "by": later.number}
            elif row.text.startswith("Who pays") and later.text.startswith("Finance pays"):
                yield {"note": row.number, "is": "answered", "by": later.number}
