"""Microsoft's VibeVoice-ASR-Streaming models. docs/vibevoice.md describes how they are driven."""
