"""OpenAI's transcription endpoint, on the offline model."""

from .endpoint import Transcriptions

__all__ = ["Transcriptions"]
