"""A checkpoint's Qwen2 decoder as a vLLM model whose audio is already encoded."""

import re
from collections.abc import Iterable
from typing import Any

import torch
from vllm.model_executor.models.interfaces import SupportsMultiModal
from vllm.model_executor.models.utils import init_vllm_registered_model, maybe_prefix
from vllm.multimodal import MULTIMODAL_REGISTRY

from .inputs import FIELD, DummyInputs, Info, Processor

_BODY = re.compile(r"^(model\.language_model|language_model\.model)\.")


@MULTIMODAL_REGISTRY.register_processor(Processor, info=Info, dummy_inputs=DummyInputs)
class SpeechDecoder(torch.nn.Module, SupportsMultiModal):
    """Wraps vLLM's Qwen2, and passes audio rows to it unchanged."""

    _mark_language_model: Any

    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__()
        with self._mark_language_model(vllm_config):
            self.language_model = init_vllm_registered_model(
                vllm_config,
                prefix=maybe_prefix(prefix, "language_model"),
                architectures=["Qwen2ForCausalLM"],
            )

    def embed_multimodal(self, **inputs: Any) -> tuple[torch.Tensor, ...]:
        return tuple(inputs[FIELD])

    def forward(
        self,
        input_ids: torch.Tensor | None,
        positions: torch.Tensor,
        intermediate_tensors: Any = None,
        inputs_embeds: torch.Tensor | None = None,
        **_: object,
    ) -> Any:
        return self.language_model(input_ids, positions, intermediate_tensors, inputs_embeds)

    def compute_logits(self, hidden_states: torch.Tensor) -> Any:
        return self.language_model.compute_logits(hidden_states)

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> set[str]:
        ours = ((name, weight) for key, weight in weights if (name := _qwen2_name(key)))
        return {f"language_model.{name}" for name in self.language_model.load_weights(ours)}


def _qwen2_name(key: str) -> str | None:
    """Return a decoder weight's name in Qwen2, for either model, or None for other weights."""
    if key.endswith("lm_head.weight"):
        return "lm_head.weight"
    return _BODY.sub("model.", key) if _BODY.match(key) else None
