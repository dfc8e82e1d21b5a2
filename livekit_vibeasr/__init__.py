"""Self-hosted, speaker-attributed speech-to-text for LiveKit agents.

Names load on first use, so that the model server, which is in this package too, never imports
LiveKit.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .client.load import ServerLoad as ServerLoad
    from .client.vad import WebRTCVAD as WebRTCVAD
    from .conversation.conversation import Conversation as Conversation
    from .conversation.floor.policies import Addressed as Addressed
    from .conversation.floor.policies import Host as Host
    from .conversation.floor.policies import OpenFloor as OpenFloor
    from .conversation.floor.policy import Decision as Decision
    from .conversation.floor.policy import FloorPolicy as FloorPolicy
    from .conversation.floor.policy import Ruling as Ruling
    from .conversation.floor.policy import Scene as Scene
    from .conversation.floor.policy import Turn as Turn
    from .core.transcript import Gap as Gap
    from .core.transcript import Speaker as Speaker
    from .core.transcript import TimedWord as TimedWord
    from .core.transcript import Utterance as Utterance
    from .notes.dispatch.server import NoteTakerServer as NoteTakerServer
    from .notes.export import export_page as export_page
    from .notes.meetings import fix_meeting as fix_meeting
    from .notes.meetings import forget_person as forget_person
    from .notes.meetings import list_meetings as list_meetings
    from .notes.meetings import search_meetings as search_meetings
    from .notes.minutes import Minutes as Minutes
    from .notes.minutes.endpoint import openai_llm as openai_llm
    from .notes.pending import deliver_minutes as deliver_minutes
    from .notes.taker import NoteTaker as NoteTaker
    from .notes.taker import write_minutes as write_minutes
    from .private import private_server as private_server
    from .room.events import Presence as Presence
    from .room.events import SpeechEdge as SpeechEdge
    from .room.events import TrackAudio as TrackAudio
    from .room.events import TrackError as TrackError
    from .room.listener import RoomListener as RoomListener
    from .stt import STT as STT
    from .stt import SpeechStream as SpeechStream
    from .stt import turn_handling as turn_handling

_HOMES = {
    "client.load": ["ServerLoad"],
    "client.vad": ["WebRTCVAD"],
    "conversation.conversation": ["Conversation"],
    "conversation.floor.policies": ["Addressed", "Host", "OpenFloor"],
    "conversation.floor.policy": ["Decision", "FloorPolicy", "Ruling", "Scene", "Turn"],
    "core.transcript": ["Gap", "Speaker", "TimedWord", "Utterance"],
    "private": ["private_server"],
    "notes.meetings": ["fix_meeting", "forget_person", "list_meetings", "search_meetings"],
    "notes.export": ["export_page"],
    "notes.dispatch.server": ["NoteTakerServer"],
    "notes.minutes": ["Minutes"],
    "notes.minutes.endpoint": ["openai_llm"],
    "notes.pending": ["deliver_minutes"],
    "notes.taker": ["NoteTaker", "write_minutes"],
    "room.events": ["Presence", "SpeechEdge", "TrackAudio", "TrackError"],
    "room.listener": ["RoomListener"],
    "stt": ["STT", "SpeechStream", "turn_handling"],
}

__all__ = sorted(name for names in _HOMES.values() for name in names)

if sys.version_info < (3, 12):
    # LiveKit's monitor of a slow event loop reads another thread's frames, which can crash Python
    # 3.11 when the machine is busy. Every worker imports this before LiveKit reads the variable.
    os.environ.setdefault("LIVEKIT_AGENTS_LOOP_BLOCK_WARN_MS", "0")


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
