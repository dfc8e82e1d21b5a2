"""The session settings that a `Conversation` needs, and those it cannot work with."""

from dataclasses import replace
from typing import Any

from livekit import rtc
from livekit.agents import Agent, AgentSession, llm, stt
from livekit.agents.inference import TurnDetector
from livekit.agents.utils import is_given
from livekit.agents.voice.room_io import RoomOptions, TextInputOptions

from ..client.turn_detector import check_local

_TURN_HANDLING = "pass turn_handling=vibeasr.turn_handling() to AgentSession, and none to an Agent"


def check_agent(session: AgentSession[Any], own_stt: stt.STT[Any], agent: Agent) -> None:
    """Raise a `ValueError` if a setting conflicts. An agent's overrides its session's."""

    def setting(name: str) -> object:
        value = getattr(agent, name)
        return value if is_given(value) else getattr(session, name)

    if setting("stt") is not own_stt:
        raise ValueError(
            "the listener does the recognising: pass stt=conversation.stt to AgentSession, "
            "and none to an Agent"
        )
    if isinstance(session.turn_detection, TurnDetector) and not is_given(agent.turn_detection):
        check_local(session.turn_detection)
    elif setting("turn_detection") != "stt":
        raise ValueError(
            "turn_detection must be 'stt', or LiveKit's local TurnDetector on the session, "
            f"as the floor ends turns: {_TURN_HANDLING}"
        )
    if setting("interruption_detection") != "vad":
        raise ValueError(f"the floor decides who interrupts, not a model: {_TURN_HANDLING}")
    if not isinstance(setting("llm"), llm.LLM | None):
        raise ValueError("a realtime model hears audio, not named turns: use a text LLM and a TTS")


def take_turn_detector(session: AgentSession[Any]) -> TurnDetector | None:
    """Take a session's detector away, for the listener: the session hears none of the tracks."""
    if not isinstance(detector := session.turn_detection, TurnDetector):
        return None
    check_local(detector)
    session.update_options(turn_detection="stt")
    return detector


def room_options(options: dict[str, Any]) -> tuple[RoomOptions, bool]:
    """Return options that leave the input to us, and whether the room's chat is input."""
    if options.keys() & {"room_input_options", "room_output_options"}:
        raise ValueError("room_input_options and room_output_options conflict: use room_options")
    given = options.get("room_options") or RoomOptions()
    if given.audio_input:
        raise ValueError("audio_input conflicts, as the listener hears every track: leave it out")
    if given.video_input:
        raise ValueError("video_input follows one participant: set session.input.video instead")
    if given.participant_identity:
        raise ValueError(
            "participant_identity conflicts: use floor=Host(identity), "
            "or RoomListener(listen_to=[identity])"
        )
    if given.text_input and given.text_input not in (True, TextInputOptions()):
        raise ValueError(
            "text_input_cb would bypass the floor: pass text_input=False, "
            "and call conversation.hear_text() from a handler of your own"
        )
    ours = replace(
        given,
        audio_input=False,
        text_input=False,
        close_on_disconnect=False,
        # The session's outputs start once it has seen one participant of these kinds.
        participant_kinds=given.participant_kinds or list(rtc.ParticipantKind.values()),
    )
    return ours, given.text_input is not False
