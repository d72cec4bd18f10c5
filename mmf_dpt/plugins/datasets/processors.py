"""The pipeline's text steps as MMF processors, which take one question at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import torch
from mmf.common.registry import registry
from mmf.datasets.processors.processors import BaseProcessor
from omegaconf import OmegaConf

from mmf_dpt.backbones.prompts import FORMS, batch_prompts
from mmf_dpt.backbones.registry import parse_backbone
from mmf_dpt.data.questions.answers import read_answers
from mmf_dpt.declarations.interface import Declarer
from mmf_dpt.declarations.registry import load_declarer
from mmf_dpt.errors import require_choice
from mmf_dpt.files.tables import Row
from mmf_dpt.model.options import TASKS
from mmf_dpt.model.pipeline import InputPipeline, PromptEncoder
from mmf_dpt.model.saving import TEXT_PROCESSORS
from mmf_dpt.modules.tensors import NO_INDEX
from mmf_dpt.options import Options, parse_options
from mmf_dpt.plugins.datasets.fields import text_fields

PADDING = {"input_ids": 0, "input_mask": 0, "word_index": NO_INDEX}


def _own_options(schema: type[Options], config: Mapping[str, Any], name: str) -> Options:
    """The `params` that `schema` has. A subclass may have more."""
    names = [field.name for field in fields(cast(Any, schema))]
    return parse_options(schema, {key: config[key] for key in names if key in config}, name)


@dataclass
class DeclarerOptions:
    model: str | dict[str, Any] = "rules"


@registry.register_processor("dpt_declarer")
class DeclarerProcessor(BaseProcessor):
    """{"text": question} -> the same with a "declaration"."""

    def __init__(self, config: Mapping[str, Any], **_: object) -> None:
        self.model = _own_options(DeclarerOptions, config, "dpt_declarer").model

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
class PromptProcessor(BaseProcessor, PromptEncoder):
    """{"text", "declaration"} -> the model's text fields. An "answer_length" in tokens reserves room for answers."""

    def __init__(self, config: Mapping[str, Any], **_: object) -> None:
        options = _own_options(PromptOptions, config, "dpt_prompt")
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
class TextProcessor(BaseProcessor):
    """Both of the above as the `text_processor` of MMF's own datasets, which need all prompts to be of one length.

    `answers` is their vocabulary file, for whose longest answer a prompt leaves room.
    """

    def __init__(self, config: Mapping[str, Any], data_dir: str = ".", **_: object) -> None:
        options = _own_options(TextOptions, config, "dpt_text")
        self.declare = DeclarerProcessor({"model": options.declarer})
        self.prompt = PromptProcessor({"backbone": options.backbone, "task": options.task, "prompt": options.prompt})
        self.tokenizer = self.prompt.processor.tokenizer
        self.answer_length = self.prompt.answer_length(read_answers(Path(data_dir, options.answers).expanduser()))

    def get_vocab_size(self) -> int:
        return self.tokenizer.size

    def __call__(self, item: Mapping[str, Any]) -> dict[str, Any]:
        declared = self.declare(item) if self.prompt.has_declaration else {**item, "declaration": None}
        tensors = self.prompt({**declared, "answer_length": self.answer_length})
        missing = self.tokenizer.max_length - len(tensors["input_ids"])
        for name, fill in PADDING.items():
            tensors[name] = torch.nn.functional.pad(tensors[name], (0, missing), value=fill)
        return {"text": item["text"], **tensors}


class OwnProcessors:
    """A dataset's `processors`, of which one or both are a user's. They are called on each question as it is loaded."""

    def __init__(self, section: Mapping[str, Any], pipeline: InputPipeline) -> None:
        model = pipeline.options
        self.declarer = _build(section["declarer"], {"model": model.declarer})
        self.prompt = _build(
            section["prompt"], {"backbone": model.backbone, "task": model.task, "prompt": model.prompt}
        )
        self.has_declaration = pipeline.prompt_encoder.has_declaration
        self.answer_length = pipeline.answer_length

    @staticmethod
    def are_in(section: Mapping[str, Any]) -> bool:
        return any(entry["type"] != TEXT_PROCESSORS[key] for key, entry in section.items())

    def __call__(self, question: str) -> Row:
        """The question's declaration and prompt, as a row of the prompt cache has them."""
        item = self.declarer({"text": question}) if self.has_declaration else {"declaration": None}
        tensors = self.prompt({"text": question, "answer_length": self.answer_length, **item})
        is_token = tensors["input_mask"].bool()
        return {
            "declaration": item["declaration"],
            "ids": tensors["input_ids"][is_token].tolist(),
            "word_index": tensors["word_index"][is_token].tolist(),
            "blank": int(tensors["blank"]),
        }


def _build(entry: Mapping[str, Any], model_params: Mapping[str, object]) -> BaseProcessor:
    params = OmegaConf.create({**model_params, **entry.get("params", {})})
    return registry.get_processor_class(entry["type"])(params)
