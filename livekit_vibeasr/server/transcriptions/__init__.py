"""OpenAI's transcription endpoint, on the offline model or the live one."""

from .endpoint import TranscriptionEndpoint
from .live_model import LiveFileDecoder

__all__ = ["LiveFileDecoder", "TranscriptionEndpoint"]
