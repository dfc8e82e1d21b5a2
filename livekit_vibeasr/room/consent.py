"""Who has opted out of having their words kept, by a note-taker or by an assistant."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Literal

from livekit import rtc

from ..core.transcript import Span, Speaker, Utterance
from .participants import is_set

OPT_OUT_ATTRIBUTE = "vibeasr.opt_out"


def chat_command(text: str) -> str:
    """Return a message in the form in which it is compared with commands such as "/optout"."""
    return text.strip().lower().rstrip(".!")


class OptOuts(rtc.EventEmitter[Literal["changed"]]):
    """The times for which each participant has opted out. "changed" comes with an identity.

    Args:
        clock: The meeting's time in seconds.
        late_s: How late someone is heard.
    """

    def __init__(self, clock: Callable[[], float], late_s: Callable[[str], float]) -> None:
        super().__init__()
        self._clock = clock
        self._late_s = late_s
        self._opted_in_s: dict[str, float] = {}
        self._spans: dict[str, list[Span]] = defaultdict(list)
        self._has_attribute: set[str] = set()

    def __contains__(self, identity: str) -> bool:
        return self.until_s(identity) == math.inf

    def __iter__(self) -> Iterator[str]:
        """Yield the identities that have opted out now."""
        return filter(self.__contains__, self._spans)

    def __bool__(self) -> bool:
        """Whether anyone has opted out, now or earlier."""
        return bool(self._spans)

    def until_s(self, identity: str) -> float:
        """Return when someone's last opt-out ended: infinity if it has not, and minus if none."""
        spans = self._spans.get(identity)
        return spans[-1].end_s if spans else -math.inf

    def may_predate_opt_in(self, identity: str) -> bool:
        """Whether someone has opted in, but what is heard of them now may be from before that."""
        if identity in self or identity not in self._opted_in_s:
            return False
        return self._clock() - self._late_s(identity) < self._opted_in_s[identity]

    def note_audio(self, identity: str) -> None:
        """Extend an opt-out that has ended over audio that comes late, to bar its words too."""
        if self.may_predate_opt_in(identity):
            spans = self._spans[identity]
            spans[-1] = Span(spans[-1].start_s, self._clock())

    def allows(self, utterance: Utterance) -> bool:
        """Whether none of it was said while its speaker had opted out."""
        spans = self._spans.get(utterance.speaker.identity, ())
        return not any(low < utterance.end_s and utterance.start_s < high for low, high in spans)

    def switch(self, identity: str, opted_out: bool) -> None:
        if opted_out != (identity in self):
            spans, now_s = self._spans[identity], self._clock()
            if opted_out:
                spans.append(Span(now_s, math.inf))
            else:
                spans[-1] = Span(spans[-1].start_s, now_s)
                self._opted_in_s[identity] = now_s
            self.emit("changed", identity)

    def follow_attribute(self, speaker: Speaker) -> None:
        """Only a change of the attribute counts, so that it does not undo a later command."""
        if is_set(speaker, OPT_OUT_ATTRIBUTE) != (speaker.identity in self._has_attribute):
            self._has_attribute ^= {speaker.identity}
            self.switch(speaker.identity, speaker.identity in self._has_attribute)

    def disconnected(self, identity: str) -> None:
        """Someone who comes back without the attribute has not taken their opt-out back."""
        self._has_attribute.discard(identity)
