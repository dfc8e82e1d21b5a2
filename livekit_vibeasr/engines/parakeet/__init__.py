"""NVIDIA's Parakeet TDT: the engine for machines that cannot run VibeVoice."""
