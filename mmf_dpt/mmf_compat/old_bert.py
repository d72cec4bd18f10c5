"""BERT's classes as MMF's models expect them. They are found only under the old path `transformers.modeling_bert`."""

from functools import wraps
from typing import Any

from torch import Tensor, nn
from transformers import BertConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput
from transformers.models.bert import modeling_bert

__all__ = ["BertEncoder", "BertLayerNorm", "BertModel", "BertPreTrainedModel"]

BertLayerNorm = nn.LayerNorm


def ensure_post_init(model_class: Any) -> None:
    """Patch a model class so that `post_init` is called as it is built.

    transformers now needs a model's `__init__` to call it. Old ones call `init_weights`, or nothing.
    """
    upstream_init = model_class.__init__
    upstream_init_weights = model_class.init_weights

    @wraps(upstream_init)
    def init(self: PreTrainedModel, *args: object, **kwargs: object) -> None:
        upstream_init(self, *args, **kwargs)
        if not _has_run_post_init(self):
            self.post_init()

    def init_weights(self: PreTrainedModel) -> None:
        if _has_run_post_init(self):
            upstream_init_weights(self)
        else:
            self.post_init()

    model_class.__init__ = init
    model_class.init_weights = init_weights


def _has_run_post_init(model: PreTrainedModel) -> bool:
    return hasattr(model, "all_tied_weights_keys")


class BertPreTrainedModel(modeling_bert.BertPreTrainedModel):
    """The base class of MMF's BERT models. It calls `post_init` for them, and keeps a helper that was removed."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        ensure_post_init(cls)

    def _tie_or_clone_weights(self, output: nn.Linear, embeddings: nn.Embedding) -> None:
        output.weight = embeddings.weight


class BertEncoder(modeling_bert.BertEncoder):
    """An encoder that gives every layer's states if asked. Today's leaves that to the model around it."""

    def forward(
        self,
        states: Tensor,
        attention_mask: Tensor | None = None,
        *_: object,
        output_hidden_states: bool = False,
        **__: object,
    ) -> BaseModelOutput:
        """Encode `states` [batch, positions, hidden] under an additive `attention_mask`."""
        all_states: tuple[Any, ...] = (states,)
        for layer in self.layer:
            all_states += (layer(all_states[-1], attention_mask),)
        return BaseModelOutput(all_states[-1], all_states if output_hidden_states else None)


class BertModel(modeling_bert.BertModel):
    """Today's BERT, with the encoder above."""

    def __init__(self, config: BertConfig, add_pooling_layer: bool = True) -> None:
        super().__init__(config, add_pooling_layer)
        self.encoder.__class__ = BertEncoder
