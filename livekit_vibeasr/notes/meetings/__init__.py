"""Lists, searches, corrects and erases stored meetings. Every call blocks.

`index` serves the first two, and `fixing` the third. `forgetting` finds a person's meetings and
sees their erasure through: `person` knows what is theirs in each, `erasure` works out what
remains, `silencing` edits the audio, and `removal` describes it all beforehand.
"""

from .fixing import fix_meeting
from .forgetting import forget_person
from .index import Hit, ListedMeeting, list_meetings, search_meetings
from .removal import Removal

__all__ = [
    "Hit",
    "ListedMeeting",
    "Removal",
    "fix_meeting",
    "forget_person",
    "list_meetings",
    "search_meetings",
]
