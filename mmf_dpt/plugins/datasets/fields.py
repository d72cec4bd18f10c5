"""Prompts as the fields of MMF's SampleList, which its own datasets fill through our text processors."""

from collections.abc import Mapping

import torch
from torch import Tensor

from mmf_dpt.backbones.batches import TextBatch

TEXT_FIELDS = {"ids": "input_ids", "mask": "input_mask", "word_index": "word_index", "output_positions": "blank"}


def text_fields(texts: TextBatch) -> dict[str, Tensor]:
    return {field: getattr(texts, name) for name, field in TEXT_FIELDS.items()}


def texts_in(batch: Mapping[str, Tensor]) -> TextBatch:
    """The prompts in `batch`, cut from the backbone's limit to the longest. Prompt n is about image n."""
    width = int(batch["input_mask"].sum(1).max())
    index = torch.arange(len(batch["input_ids"]), device=batch["input_ids"].device)
    columns = {name: batch[field][:, :width] for name, field in TEXT_FIELDS.items()}
    return TextBatch(**columns, question_index=index, image_index=index)
