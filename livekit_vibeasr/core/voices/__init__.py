"""Tells apart the people who share one microphone."""

from .names import Voiceprint, check_name
from .tracker import Voice, VoiceTracker

__all__ = ["Voice", "VoiceTracker", "Voiceprint", "check_name"]
