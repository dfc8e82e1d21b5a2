"""Tells apart the people who share one microphone."""

from .names import Voiceprint, make_voiceprint
from .tracker import Voice, VoiceTracker

__all__ = ["Voice", "VoiceTracker", "Voiceprint", "make_voiceprint"]
