"""Who a turn calls, in any language. The words that the rules need are in `core.languages`."""

from collections.abc import Collection

from .names import find_names
from .wording import Wording


def only_calls(text: str, names: Collection[str]) -> bool:
    """Whether the text is just "Hey Nova", which a breath and then the request will follow."""
    wording = Wording.of(text, names)
    table = wording.table
    for match in find_names(wording[:16], names):
        before, after = wording.words[: match.start], wording.words[match.end :]
        if not (match.inflected or table.hails.strip(before) or table.honorifics.strip(after)):
            return True
    return False
