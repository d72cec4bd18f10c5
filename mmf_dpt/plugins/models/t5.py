"""The T5 declarer as an MMF model, to train it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmf.common.registry import registry
from omegaconf import DictConfig

from mmf_dpt.console import notice
from mmf_dpt.declarations.t5 import T5Text, generate, load_t5
from mmf_dpt.options import parse_options, require_range
from mmf_dpt.plugins.models.own_loss import OwnLossModel
from mmf_dpt.shipped import default_config_path

SECTION = "model_config.dpt_t5"


@dataclass
class T5Options:
    """configs/models/dpt_t5.yaml describes them."""

    weights: str
    dropout: float
    freeze_words: bool
    model: str = "dpt_t5"  # MMF's trainer adds this key.

    def __post_init__(self) -> None:
        require_range("dropout", self.dropout, 0, 1)


@registry.register_model("dpt_t5")
class T5Model(OwnLossModel):
    """T5, translating questions into declarations. Outside training it also generates them, as its "answer"."""

    export_folder = "declarer"  # Where it leaves itself as a hub folder, in the run's.

    @classmethod
    def config_path(cls) -> str:
        return default_config_path("models/dpt_t5")

    @classmethod
    def check_config(cls, config: DictConfig) -> None:
        parse_options(T5Options, config.model_config.dpt_t5, SECTION)

    def build(self) -> None:
        options = parse_options(T5Options, self.config, SECTION)
        self.text = T5Text(options.weights)
        self.needs_training = not self.text.knew_mask
        self.t5 = load_t5(options.weights, self.text, dropout_rate=options.dropout)
        self.t5.get_input_embeddings().requires_grad_(not options.freeze_words)

    def forward(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        questions = {name: batch[name] for name in ("input_ids", "attention_mask")}
        loss = self.t5(**questions, labels=batch["labels"], use_cache=False).loss
        output: dict[str, Any] = {"losses": self.named_loss(batch, "cross_entropy", loss)}
        if not self.training:
            output["answer"] = generate(self.t5, questions)
        return output

    def export(self, folder: Path) -> None:
        self.t5.save_pretrained(folder)
        self.text.tokenizer.save_pretrained(folder)
        notice(f"The declarer is in {folder}")
