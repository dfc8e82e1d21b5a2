"""Voice embeddings for shared microphones. Importing this package does not import torch."""

from ..base import ModelError, SpeakerEmbedder
from .weights import CAMPPLUS, fetch_weights

__all__ = ["fetch_weights", "load_speaker_embedder"]


def load_speaker_embedder(voice_model: str | None = None) -> SpeakerEmbedder:
    """Load a voice encoder by name or from a path, fetching it the first time. This blocks.

    Raises:
        ModelError: For any failure.
    """
    name, path = fetch_weights(voice_model)
    try:
        from .campplus import CamPlusPlus
        from .embedder import SegmentEmbedder
        from .resemblyzer import Resemblyzer

        return SegmentEmbedder(CamPlusPlus(path) if name == CAMPPLUS.name else Resemblyzer(path))
    except Exception as error:
        raise ModelError(
            f"cannot load the voice encoder ({type(error).__name__}): "
            "install livekit-vibeasr again with its [server] extra"
        ) from error
