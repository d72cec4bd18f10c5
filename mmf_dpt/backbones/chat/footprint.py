"""The memory that a chat model's run takes, by arithmetic on its config. That needs neither its weights nor a GPU."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForImageTextToText

from mmf_dpt.backbones.chat.loading import loading, weights_dtype
from mmf_dpt.backbones.chat.options import VlmOptions
from mmf_dpt.modules.lora import upper_linears

FP32 = torch.float32.itemsize
COPIES_OF_AN_ADAPTER = 4  # Itself, its gradient, and Adam's two moments.
COPIES_OF_LOGITS = 3  # The logits, their softmax, and a gradient or a conversion.
TOKENS_OF_A_TRUE_ANSWER = 4
ANSWERS_WRITTEN_AT_ONCE = 8


@dataclass(frozen=True)
class PassSize:
    """The `tokens` of one pass's photos and prompts, and its `questions`."""

    tokens: int
    questions: int


def chat_model_bytes(
    options: VlmOptions, run_dtype: torch.dtype, training: PassSize | None, scoring: PassSize
) -> dict[str, int]:
    """The parts of one process's peak, which is in its largest pass."""
    with loading(options.weights) as arguments, torch.device("meta"):
        config = AutoConfig.from_pretrained(**arguments, trust_remote_code=False)
        model: Any = AutoModelForImageTextToText.from_config(config, trust_remote_code=False)
    name = weights_dtype(options, run_dtype)
    size = ((config.dtype or run_dtype) if name == "auto" else getattr(torch, name)).itemsize
    decoder = model.get_decoder()
    linears = {name: module for name, module in decoder.named_modules() if isinstance(module, nn.Linear)}
    tuned = [linears[name] for name in upper_linears(decoder, options.tuned_layers)] if options.lora_rank else []
    adapter_weights = sum(options.lora_rank * (layer.in_features + layer.out_features) for layer in tuned)

    text = decoder.config
    head_size = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
    heads = getattr(text, "num_key_value_heads", None) or text.num_attention_heads
    # In bytes for one token. A layer keeps about each linear layer's input and output for its gradient.
    keys_and_values = 2 * text.num_hidden_layers * heads * head_size * size
    one_layer = _activations(list(linears.values())) * size // text.num_hidden_layers
    logits = COPIES_OF_LOGITS * model.get_output_embeddings().out_features * FP32

    passes = {"scoring": scoring.tokens * keys_and_values + scoring.questions * ANSWERS_WRITTEN_AT_ONCE * logits}
    if training:
        layer_inputs = text.num_hidden_layers * text.hidden_size * size
        kept = layer_inputs + one_layer if options.gradient_checkpointing else _activations(tuned) * size
        of_answers = training.questions * TOKENS_OF_A_TRUE_ANSWER * logits
        passes["training"] = training.tokens * (keys_and_values + kept) + of_answers
    largest = max(passes, key=passes.__getitem__)
    return {
        "frozen weights": size * sum(weight.numel() for weight in model.parameters()),
        "LoRA": FP32 * adapter_weights * (COPIES_OF_AN_ADAPTER if training else 1),
        f"a pass of {largest}": passes[largest],
    }


def _activations(linears: list[nn.Linear]) -> int:
    return sum(layer.in_features + layer.out_features for layer in linears)
