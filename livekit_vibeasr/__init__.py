"""Self-hosted, speaker-attributed speech-to-text for LiveKit agents."""
