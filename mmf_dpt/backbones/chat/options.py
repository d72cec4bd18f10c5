"""A chat model's options."""

from dataclasses import dataclass
from typing import Any

from mmf_dpt.errors import UserError, require_choice
from mmf_dpt.options import require_range


@dataclass
class VlmOptions:
    """configs/backbones/vlm.yaml describes them."""

    weights: str
    dtype: str | None
    tower: str
    max_pixels: int
    tiles: bool
    image_options: dict[str, Any] | None
    instruction: str
    verification: str
    capitalize: bool
    full_stop: bool
    answer_floor: float
    lora_rank: int
    tuned_layers: int | None
    gradient_checkpointing: bool
    share_prefixes: bool

    def __post_init__(self) -> None:
        require_choice("dtype", self.dtype or "auto", ("auto", "float32", "bfloat16", "float16"))
        require_choice("tower", self.tower, ("cached", "frozen"))
        require_range("max_pixels", self.max_pixels, 1024)
        require_range("answer_floor", self.answer_floor, 0, 1)
        require_range("lora_rank", self.lora_rank, 0)
        require_range("tuned_layers", self.tuned_layers, 1)
        if "{question}" not in self.instruction:
            raise UserError("instruction must have {question} in it.")
        if self.verification.count("{declaration}") != 1:
            raise UserError("verification must have {declaration} in it, once.")
