"""The page's headings, controls and notices, in each language that VibeVoice knows."""

import re
import tomllib
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from ...core.text import word_keys

_MIN_COMMON_SHARE = 0.06
"""Below this share of a language's commonest words, a text is in some other language."""


@cache
def _languages() -> dict[str, dict[str, str]]:
    labels, notices = (
        tomllib.loads((files(__package__) / "templates" / name).read_text("utf-8"))
        for name in ("labels.toml", "notices.toml")
    )
    return {code: labels[code] | notices[code] for code in labels}


def labels_in(language: str) -> dict[str, str]:
    return _languages().get(language, _languages()["en"])


def choose_language(setting: str | None, texts: Iterable[str]) -> str:
    """Return the code of the language that `setting` names, or with no setting that of the texts.

    A language that has no labels gets English ones.
    """
    if setting and setting.strip():
        for code, labels in _languages().items():
            if re.search(rf"(?i)^{code}($|[-_])|{labels['names']}", setting.strip()):
                return code
        return "en"
    spoken = word_keys(" ".join(texts)[:20_000])
    counts = {
        code: sum(map(set(labels["common"].split()).__contains__, spoken))
        for code, labels in _languages().items()
    }
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] > _MIN_COMMON_SHARE * len(spoken) else "en"
