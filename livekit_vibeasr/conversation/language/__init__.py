"""Who a turn calls, in any language. The words that the rules need are in `core.languages`."""

from collections.abc import Iterable

from .names import find_names
from .passage import Passage


def only_calls(text: str, names: Iterable[str]) -> bool:
    """Whether the text is just "Hey Nova", which a breath and then the request will follow."""
    passage = Passage.of(text, names)
    table = passage.table
    for match in find_names(passage[:16], names):
        before, after = passage.words[: match.start], passage.words[match.end :]
        if not (match.inflected or table.hails.strip(before) or table.honorifics.strip(after)):
            return True
    return False
