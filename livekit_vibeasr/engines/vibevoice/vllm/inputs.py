"""Teaches vLLM to take encoded audio, and to put its rows where the prompt has a slot."""

from collections.abc import Mapping
from typing import Any

import torch
from transformers import BatchFeature
from vllm.multimodal.inputs import MultiModalFieldConfig
from vllm.multimodal.parse import AudioEmbeddingItems, MultiModalDataParser
from vllm.multimodal.processing import (
    BaseDummyInputsBuilder,
    BaseMultiModalProcessor,
    BaseProcessingInfo,
    PromptReplacement,
)

MODALITY = "audio"
FIELD = "audio_embeds"

SLOT = -1
"""Stands for one audio item in a prompt. A real token could also turn up in the model's text."""

MAX_ROWS = 128
"""No audio item is longer. vLLM sizes its cache of items by this."""


class _CacheableItems(AudioEmbeddingItems):
    """Embeddings posing as a processor's output, which vLLM sends once and not every time."""

    def get_passthrough_data(self) -> Mapping[str, object]:
        return {}

    def get_processor_data(self) -> Mapping[str, object]:
        return {FIELD: self.data}


class _ItemParser(MultiModalDataParser):
    def _parse_audio_data(self, data: Any) -> _CacheableItems:
        return _CacheableItems(data, self.expected_hidden_size)


class Info(BaseProcessingInfo):
    def get_data_parser(self) -> _ItemParser:
        return _ItemParser(expected_hidden_size=self.ctx.model_config.get_hidden_size())

    def get_supported_mm_limits(self) -> Mapping[str, int | None]:
        return {MODALITY: None}

    def get_mm_max_tokens_per_item(self, seq_len: int, mm_counts: Any) -> Mapping[str, int]:
        return {MODALITY: MAX_ROWS}


class DummyInputs(BaseDummyInputsBuilder):
    """What vLLM runs at start to measure its memory."""

    def get_dummy_text(self, mm_counts: Any) -> str:
        return ""

    def get_dummy_mm_data(self, seq_len: int, mm_counts: Any, mm_options: Any) -> Any:
        config = self.info.ctx.model_config
        rows = torch.zeros(MAX_ROWS, config.get_hidden_size(), dtype=config.dtype)
        return {MODALITY: [rows] * mm_counts[MODALITY]}


class Processor(BaseMultiModalProcessor):
    requires_tokenizer = False

    def get_dummy_inputs(self, seq_len: int, mm_counts: Any, mm_options: Any) -> Any:
        inputs = super().get_dummy_inputs(seq_len, mm_counts, mm_options)
        inputs.prompt = [SLOT] * mm_counts[MODALITY]
        return inputs

    def _call_hf_processor(self, hf_data: Any, hf_kwargs: Any) -> BatchFeature:
        return BatchFeature(dict(hf_data))

    def _get_mm_fields_config(self, hf_inputs: Any, hf_processor_mm_kwargs: Any) -> Any:
        return {FIELD: MultiModalFieldConfig.batched(MODALITY)}

    def _get_prompt_updates(
        self, mm_items: Any, hf_processor_mm_kwargs: Any, out_mm_kwargs: Any
    ) -> list[Any]:
        # The rows overwrite these positions, so any id would do. The last one spells nothing.
        filler = self.info.get_hf_config().vocab_size - 1

        def fill(index: int) -> list[int]:
            return [filler] * len(out_mm_kwargs[MODALITY][index][FIELD].data)

        return [PromptReplacement(MODALITY, [SLOT], fill)]
