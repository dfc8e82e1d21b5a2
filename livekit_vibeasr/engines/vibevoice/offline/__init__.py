"""VibeVoice-ASR, which reads a whole recording at once and writes who said what, and when."""
