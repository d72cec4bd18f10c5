"""BERT's classes as MMF's models expect them. They are found only under the old path `transformers.modeling_bert`."""

from functools import wraps
from typing import Any

from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput
from transformers.models.bert import modeling_bert as new

__all__ = ["BertEncoder", "BertLayerNorm", "BertModel", "BertPreTrainedModel"]

BertLayerNorm = nn.LayerNorm


def finish_when_built(model: Any) -> None:
    """transformers now needs a model's `__init__` to call `post_init`. Old ones call `init_weights`, or nothing."""
    build, init_weights = model.__init__, model.init_weights

    def is_finished(self: Any) -> bool:
        return hasattr(self, "all_tied_weights_keys")

    @wraps(build)
    def build_and_finish(self: Any, *arguments: Any, **named: Any) -> None:
        build(self, *arguments, **named)
        if not is_finished(self):
            self.post_init()

    model.__init__ = build_and_finish
    model.init_weights = lambda self: init_weights(self) if is_finished(self) else self.post_init()


class BertPreTrainedModel(new.BertPreTrainedModel):
    def __init_subclass__(cls, **named: Any) -> None:
        super().__init_subclass__(**named)
        finish_when_built(cls)

    def _tie_or_clone_weights(self, output: nn.Linear, words: nn.Embedding) -> None:
        output.weight = words.weight


class BertEncoder(new.BertEncoder):
    """Gives every layer's states if asked, which today's leaves to the model around it."""

    def forward(
        self,
        states: Tensor,
        attention_mask: Tensor | None = None,
        *_: Any,
        output_hidden_states: bool = False,
        **__: Any,
    ) -> BaseModelOutput:
        every: Any = (states,)
        for layer in self.layer:
            every += (layer(every[-1], attention_mask),)
        return BaseModelOutput(every[-1], every if output_hidden_states else None)


class BertModel(new.BertModel):
    def __init__(self, config: Any, add_pooling_layer: bool = True) -> None:
        super().__init__(config, add_pooling_layer)
        self.encoder.__class__ = BertEncoder
