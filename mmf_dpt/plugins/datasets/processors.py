"""The pipeline's text steps as MMF processors, for MMF's own datasets, which process one question at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
from mmf.common.registry import registry
from mmf.datasets.processors.processors import BaseProcessor

from mmf_dpt.backbones.prompts import FORMS, batch_prompts
from mmf_dpt.backbones.registry import parse_backbone
from mmf_dpt.data.questions.answers import read_answers
from mmf_dpt.declarations.interface import Declarer
from mmf_dpt.declarations.registry import load_declarer
from mmf_dpt.errors import require_choice
from mmf_dpt.model.options import TASKS
from mmf_dpt.model.pipeline import PromptEncoder
from mmf_dpt.modules.tensors import NO_INDEX
from mmf_dpt.options import parse_options
from mmf_dpt.plugins.datasets.fields import text_fields

PADDING = {"input_ids": 0, "input_mask": 0, "word_index": NO_INDEX}


class CheckedProcessor(BaseProcessor):
    """A processor whose `params` can be checked before it is built."""

    options_class: ClassVar[type]

    @classmethod
    def check_params(cls, params: Mapping[str, Any], path: str) -> None:
        parse_options(cls.options_class, params, path)


@dataclass
class DeclarerOptions:
    model: str | dict[str, Any] = "rules"


@registry.register_processor("dpt_declarer")
class DeclarerProcessor(CheckedProcessor):
    """{"text": question} -> the same with a "declaration"."""

    options_class = DeclarerOptions

    def __init__(self, config: Mapping[str, Any], **_: object) -> None:
        self.model = parse_options(DeclarerOptions, config, "dpt_declarer").model

    @cached_property
    def declarer(self) -> Declarer:
        return load_declarer(self.model, "cpu")  # A forked data worker cannot use a GPU.

    def __call__(self, item: Mapping[str, Any]) -> dict[str, Any]:
        return {**item, "declaration": self.declarer([item["text"]])[0]}


@dataclass
class PromptOptions:
    backbone: dict[str, Any]
    task: str
    prompt: str = "declaration"

    def __post_init__(self) -> None:
        require_choice("task", self.task, TASKS)
        require_choice("prompt", self.prompt, FORMS)


@registry.register_processor("dpt_prompt")
class PromptProcessor(CheckedProcessor, PromptEncoder):
    """{"text", "declaration"} -> the model's text fields. An "answer_length" in tokens reserves room for answers."""

    options_class = PromptOptions

    def __init__(self, config: Mapping[str, Any], **_: object) -> None:
        options = parse_options(PromptOptions, config, "dpt_prompt")
        backbone_class, backbone_options = parse_backbone(options.backbone, "dpt_prompt.backbone")
        PromptEncoder.__init__(self, backbone_class.load_processor(backbone_options), options.task, options.prompt)

    def __call__(self, item: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        prompts = self.prompts([item["text"]], [item["declaration"]], item.get("answer_length", 1))
        return {name: column[0] for name, column in text_fields(batch_prompts(prompts)).items()}


@dataclass(kw_only=True)
class TextOptions(PromptOptions):
    answers: str
    declarer: str | dict[str, Any] = "rules"


@registry.register_processor("dpt_text")
class TextProcessor(CheckedProcessor):
    """Both of the above as the `text_processor` of MMF's own datasets, which need all prompts to be of one length.

    `answers` is their vocabulary file, for whose longest answer a prompt leaves room.
    """

    options_class = TextOptions

    def __init__(self, config: Mapping[str, Any], data_dir: str = ".", **_: object) -> None:
        options = parse_options(TextOptions, config, "dpt_text")
        self.declare = DeclarerProcessor({"model": options.declarer})
        self.prompt = PromptProcessor({"backbone": options.backbone, "task": options.task, "prompt": options.prompt})
        self.tokenizer = self.prompt.processor.tokenizer
        self.answer_length = self.prompt.answer_length(read_answers(Path(data_dir, options.answers).expanduser()))

    def get_vocab_size(self) -> int:
        return self.tokenizer.size

    def __call__(self, item: Mapping[str, Any]) -> dict[str, Any]:
        declared = self.declare(item) if self.prompt.has_declaration else {**item, "declaration": None}
        fields = self.prompt({**declared, "answer_length": self.answer_length})
        missing = self.tokenizer.max_length - len(fields["input_ids"])
        for name, fill in PADDING.items():
            fields[name] = torch.nn.functional.pad(fields[name], (0, missing), value=fill)
        return {"text": item["text"], **fields}
