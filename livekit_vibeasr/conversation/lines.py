"""How a turn is written for the LLM: `Ana: "What time is it?"`.

A label has no colon, quote, bracket or `#` of its own and belongs to one person for good. The
words are one JSON string. So neither a name nor speech can pass for another person's line.
"""

import json
import re
import unicodedata
from collections.abc import Iterable

from ..core.transcript import Speaker
from .floor.policy import Turn

OVERHEARD = "[overheard]"

_MAX_NAME = 40
_QUOTE_LOOKALIKES = str.maketrans(dict.fromkeys("“”„‟＂″", '"'))


class Lines:
    def __init__(self, agent_names: Iterable[str]) -> None:
        self._bearers: dict[str, list[str | None]] = {_key(name): [None] for name in agent_names}

    def label(self, speaker: Speaker) -> str:
        """The second person to use a name is "Ana #2"."""
        name = unicodedata.normalize("NFKC", speaker.name[: 4 * _MAX_NAME])
        kept = (c if unicodedata.category(c)[0] in "LMN" or c in "'.-" else " " for c in name)
        name = " ".join("".join(kept).split())[:_MAX_NAME].strip()
        name = name if _key(name) else "Guest"
        bearers = self._bearers.setdefault(_key(name), [])
        if speaker.id not in bearers:
            bearers.append(speaker.id)
        place = bearers.index(speaker.id)
        return f"{name} #{place + 1}" if place else name

    def request(self, turn: Turn) -> str:
        text = "\n".join(turn.text.translate(_QUOTE_LOOKALIKES).splitlines())
        return f"{self.label(turn.speaker)}: {json.dumps(text, ensure_ascii=False)}"

    def overheard(self, turn: Turn) -> str:
        return f"{OVERHEARD} {self.request(turn)}"


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
