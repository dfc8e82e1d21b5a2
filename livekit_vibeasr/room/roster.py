"""Whom in a room to listen to, and what to call them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from livekit import rtc

from ..core.transcript import Speaker

SHARED_MIC_ATTRIBUTE = "vibeasr.shared_mic"

DEFAULT_KINDS = (
    rtc.ParticipantKind.PARTICIPANT_KIND_STANDARD,
    rtc.ParticipantKind.PARTICIPANT_KIND_SIP,
    rtc.ParticipantKind.PARTICIPANT_KIND_CONNECTOR,
)

# Bots often publish without naming a source.
_MICROPHONES = (rtc.TrackSource.SOURCE_MICROPHONE, rtc.TrackSource.SOURCE_UNKNOWN)
_PHONE_NUMBER = re.compile(r"\d(?:[ ().-]*\d){6}")


def identities(names: Iterable[str]) -> frozenset[str]:
    if isinstance(names, str):
        raise TypeError(f"give a list of identities, such as [{names!r}]")
    return frozenset(names)


def is_set(speaker: Speaker, attribute: str) -> bool:
    return speaker.attributes.get(attribute, "").strip().lower() in ("true", "1", "yes", "on")


@dataclass
class Roster:
    listen_to: frozenset[str] | None
    ignore: frozenset[str]
    shared_mics: frozenset[str]
    kinds: frozenset[int]
    screen_share: bool
    _callers: dict[str, str] = field(default_factory=dict)

    def admits(self, participant: rtc.RemoteParticipant) -> bool:
        identity = participant.identity
        if identity in self.ignore:
            return False
        if self.listen_to is not None:
            return identity in self.listen_to
        is_avatar = "lk.publish_on_behalf" in participant.attributes
        return participant.kind in self.kinds and not is_avatar

    def wants(self, publication: rtc.RemoteTrackPublication) -> bool:
        if publication.source == rtc.TrackSource.SOURCE_SCREENSHARE_AUDIO:
            return self.screen_share
        return publication.kind == rtc.TrackKind.KIND_AUDIO and publication.source in _MICROPHONES

    def shares_microphone(self, speaker: Speaker) -> bool:
        return speaker.identity in self.shared_mics or is_set(speaker, SHARED_MIC_ATTRIBUTE)

    def speaker(self, participant: rtc.RemoteParticipant) -> Speaker:
        """A name reaches captions, prompts and minutes, so a phone number is never one."""
        identity = participant.identity
        name = " ".join(participant.name.split()) or identity
        is_caller = participant.kind == rtc.ParticipantKind.PARTICIPANT_KIND_SIP
        if is_caller and _PHONE_NUMBER.search(name):
            name = self._callers.setdefault(identity, f"Caller {len(self._callers) + 1}")
        return Speaker(identity, name, attributes=dict(participant.attributes))

    def is_spoken_name(self, speaker: Speaker) -> bool:
        """Whether the name is worth a keyterm, unlike `user_8f3a` or `Caller 2`."""
        return speaker.name != self._callers.get(speaker.identity) and (
            speaker.name != speaker.identity or speaker.name.replace(" ", "").isalpha()
        )
