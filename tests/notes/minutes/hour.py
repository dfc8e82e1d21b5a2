"""A made-up hour with eight people, two gaps, some chat and scripted notes."""

import random

from livekit_vibeasr import Gap, Speaker, Utterance
from livekit_vibeasr.core.transcript import EVERYONE
from livekit_vibeasr.notes.minutes import build_minutes, summarize

from .meeting import STARTED, Replier, entry

ROOM = "Main Conference Room, Second Floor"
NAMES = ["Ana", "Dana", "José", "Ben", "李梅", "Priya Raman", f"{ROOM} (S0)", f"{ROOM} (S1)"]
PEOPLE = {name: Speaker(f"p{n}", name) for n, name in enumerate(NAMES)}
ANA, DANA, JOSE, BEN, MEI, PRIYA, S0, S1 = NAMES
NUM_LINES = 700
REMARKS = [
    "The release manager asked for one more day on staging.",
    "I looked at the dashboards this morning, and the error rate is where it was last week.",
    "Could we see that broken down by region?",
    "Support has had a few calls about it, but nothing that we haven't seen before.",
    "That depends on how the analysis comes out.",
    "We tried something like that in the spring, and it took longer than anyone expected, mostly "
    "because the test data was out of date.",
    "I would rather keep it simple for now.",
    "Dana has the numbers from the pilot.",
    "It worked on my branch, though I only ran it twice.",
]
SAID = {
    4: (ANA, "Today we need a launch date, a price and a plan for the migration."),
    60: (BEN, "The load test failed twice at four thousand users."),
    64: (ANA, "Let's still aim to launch on Tuesday."),
    70: (BEN, "The connection pool runs dry, and I'll rerun the test by Thursday noon."),
    180: (PRIYA, "Seven of the nine pilot customers would pay twelve euros a seat."),
    190: (ANA, "Then the price is twelve euros a seat."),
    196: (PRIYA, "I'll update the pricing page before the launch."),
    204: (DANA, "Does the launch discount need approval from Legal?"),
    330: (MEI, "The migration takes forty minutes on a copy of production."),
    338: (ANA, "José and 李梅, please write the migration guide by Wednesday."),
    346: (JOSE, "So we migrate one region at a time, starting with Europe."),
    470: (S0, "Support expects about twice the usual tickets in the first week."),
    478: (S1, "I'll draw up the weekend rota today."),
    560: (DANA, "The announcement is drafted, but Ana hasn't seen it yet."),
    566: (ANA, "Could everyone read the announcement by Monday?"),
    680: (BEN, "The fix for the pool won't be ready for Tuesday."),
    684: (ANA, "All right, we move the launch to Friday."),
}


def note(text, line, **more):
    return entry(text, [line], SAID[line][1], **more)


def topic(text, *points):
    return points[0] | {"text": text, "points": points}


NOTES = {
    "summary": [
        note("The launch moves to Friday, because the load test still fails.", 684),
        note("The price and the order of the migration are settled.", 190),
    ],
    "decisions": [
        note("The price is €12 a seat.", 190),
        note("Regions migrate one at a time, Europe first.", 346),
        note("The launch is on Friday.", 684, replaces=[note("The launch is on Tuesday.", 64)]),
    ],
    "action_items": [
        note("Rerun the load test.", 70, owners=[BEN], due="Thursday noon"),
        note("Update the pricing page.", 196, owners=[PRIYA], due="before the launch"),
        note("Write the migration guide.", 338, owners=[JOSE, MEI], due="Wednesday"),
        note("Draw up the weekend rota.", 478, owners=[S1], due="today"),
        note("Read the announcement.", 566, owners=["everyone"], due="Monday"),
    ],
    "open_questions": [note("Must Legal approve the launch discount?", 204)],
    "topics": [
        topic(
            "Load test",
            note("It failed twice at 4,000 users.", 60),
            note("The fix to the connection pool will miss Tuesday.", 680),
        ),
        topic("Pricing", note("Seven of nine pilot customers would pay €12.", 180)),
        topic("Migration", note("It takes 40 minutes on a copy of production.", 330)),
        topic("Support", note("Tickets may double in the first week.", 470)),
        topic("Announcement", note("A draft is waiting for review.", 560)),
    ],
}


def start_of(number):
    """Lines last four seconds and start five apart, with a pause of 100 s after line 400."""
    return 5.0 * (number - 1) + (100 if number > 400 else 0)


async def hour(**options):
    choose = random.Random(1).choice
    said = []
    for number in range(1, NUM_LINES + 1):
        nearest = SAID[min(SAID, key=lambda each: abs(each - number))][0]
        name, text = SAID.get(number) or (choose([*NAMES, *[nearest] * 6]), choose(REMARKS))
        said.append(Utterance("", PEOPLE[name], text, start_of(number), start_of(number) + 4))
    defaults = {
        "title": "Launch review",
        "started_at": STARTED,
        "status": "final",
        "chat": [Utterance("", PEOPLE[DANA], "/decision Keep the beta open", 3599.5, 3599.5)],
        "gaps": [
            Gap(EVERYONE, 2000, 2100, "", "the recording was paused"),
            Gap(PEOPLE[BEN], 2710, 2722, "", "the model failed on it"),
        ],
    }
    minutes = build_minutes(said, **defaults | options)
    return await summarize(minutes, Replier(NOTES), context_tokens=64_000)
