"""NVIDIA's Parakeet TDT: the engine for machines without a GPU."""
