"""The language model on vLLM. Importing this package does not import vLLM."""

ARCHITECTURE = "VibeasrDecoder"


def register() -> None:
    """vLLM calls this in each of its processes, through the package's entry point."""
    from vllm import ModelRegistry

    ModelRegistry.register_model(ARCHITECTURE, f"{__name__}.model:SpeechDecoder")
