"""Chooses the participant attributes that a meeting keeps."""

import logging
import re
from collections.abc import Iterable

from ...core.transcript import Speaker

logger = logging.getLogger(__name__)

MAX_VALUE_CHARS = 1000
"""A participant may be able to set their own attributes, and each change is journalled."""

_CALLERS_NUMBER = "sip.phoneNumber"
_INTERNATIONAL_NUMBER = re.compile(r"(?<!\w)\+\d(?:[ ().-]*\d){6}")


class KeptAttributes:
    """Keeps only the attributes that are named, and no phone number unless those are asked for."""

    def __init__(self, names: Iterable[str] = (), *, phone_numbers: bool = False) -> None:
        if isinstance(names, str):
            raise TypeError(f"give a list of attributes, such as [{names!r}]")
        self._names = tuple(names)
        self._phone_numbers = phone_numbers
        self._reported: set[str] = set()
        if _CALLERS_NUMBER in self._names and not phone_numbers:
            raise ValueError(f"to keep {_CALLERS_NUMBER}, also ask for phone numbers")

    def of(self, speaker: Speaker) -> dict[str, str]:
        kept = {}
        for name in self._names:
            if not (value := speaker.attributes.get(name)):
                continue
            if len(value) > MAX_VALUE_CHARS:
                self._report(name, f"it is longer than {MAX_VALUE_CHARS} characters")
            elif not self._phone_numbers and _has_number(value, speaker):
                self._report(name, "it holds a phone number, and those were not asked for")
            else:
                kept[name] = value
        return kept

    def _report(self, name: str, reason: str) -> None:
        if name not in self._reported:
            self._reported.add(name)
            logger.warning("Someone's attribute %s is not kept, as %s", name, reason)


def _has_number(value: str, speaker: Speaker) -> bool:
    """A caller's own number is also found without its country code, by its last seven digits."""
    own = re.sub(r"\D", "", speaker.attributes.get(_CALLERS_NUMBER, ""))[-7:]
    has_own = len(own) == 7 and own in re.sub(r"[ ().-]", "", value)
    return has_own or bool(_INTERNATIONAL_NUMBER.search(value))
