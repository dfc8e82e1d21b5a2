"""Voice embeddings for shared microphones. Importing this package does not import torch."""

from ..base import ModelError, SpeakerEmbedder
from .weights import fetch_weights

__all__ = ["fetch_weights", "load_speaker_embedder"]


def load_speaker_embedder() -> SpeakerEmbedder:
    """Load the voice encoder, fetching its weights the first time. This blocks.

    Raises:
        ModelError: For any failure.
    """
    weights = fetch_weights()
    try:
        from .embedder import SegmentEmbedder
        from .resemblyzer import Resemblyzer

        return SegmentEmbedder(Resemblyzer(weights))
    except Exception as error:
        raise ModelError(
            f"cannot load the voice encoder ({type(error).__name__}): "
            "install livekit-vibeasr again with its [server] extra"
        ) from error
