"""The session settings that suit this plugin."""

from typing import Any, cast

from livekit.agents import TurnHandlingOptions


def turn_handling(**overrides: Any) -> TurnHandlingOptions:
    """Return settings for `AgentSession(turn_handling=...)` that use no LiveKit Cloud model.

    A turn ends when the plugin has sent its last final, so a slow engine cannot split it.
    An override that is a dictionary is merged into the default of the same name.
    """
    if unknown := overrides.keys() - TurnHandlingOptions.__annotations__.keys():
        known = ", ".join(TurnHandlingOptions.__annotations__)
        raise TypeError(f"turn_handling has no setting {min(unknown)!r}: it takes {known}")
    settings: dict[str, Any] = {
        "turn_detection": "stt",
        # The plugin's own endpoint has already passed when it ends the turn.
        "endpointing": {"min_delay": 0.0},
        "interruption": {"mode": "vad"},
    }
    for name, value in overrides.items():
        settings[name] = settings.get(name, {}) | value if isinstance(value, dict) else value
    return cast(TurnHandlingOptions, settings)
