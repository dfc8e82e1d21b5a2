"""Keeps phone numbers out of a meeting's folder, and so out of its minutes and its webhook."""

import hmac
import re

from livekit import rtc

from ...room.participants import PHONE_NUMBER, is_caller

# LiveKit names a caller's room like "call_+15551234567_Xy3", and some trunks leave out the plus.
_NUMBER_IN_ROOM_NAME = re.compile(r"\+\d{7,15}|(?<=_)\d{10,15}(?=_)")


def without_number(room_name: str) -> str:
    return _NUMBER_IN_ROOM_NAME.sub("caller", room_name)


def is_alias(identity: str) -> bool:
    return bool(re.fullmatch("caller-[0-9a-f]{8}", identity))


class CallerAliases:
    """Gives a caller whose identity has a number another one, the same each time they call back.

    Args:
        salt: The meeting's own, so that an alias cannot be traced by trying every number.
    """

    def __init__(self, room: rtc.Room, salt: str) -> None:
        self._room = room
        self._salt = salt.encode()
        self._aliases: dict[str, str] = {}

    def __call__(self, identity: str) -> str:
        if identity not in self._aliases and not is_alias(identity):
            who = self._room.remote_participants.get(identity)
            # Someone who has just left no longer has a kind, so their identity alone decides.
            on_phone = is_caller(who) if who else identity != without_number(identity)
            digest = hmac.new(self._salt, identity.encode(errors="replace"), "sha256").hexdigest()
            is_hidden = on_phone and PHONE_NUMBER.search(identity)
            self._aliases[identity] = f"caller-{digest[:8]}" if is_hidden else identity
        return self._aliases.get(identity, identity)
