"""The text processors. Each takes one item, as MMF's datasets give it, or a whole column, as ours do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmf.common.registry import registry
from mmf.datasets.processors.processors import BaseProcessor
from omegaconf import MISSING

from mmf_dpt.backbones import parse_backbone
from mmf_dpt.backbones.interface import NO_INDEX
from mmf_dpt.data.questions.answers import read_answers
from mmf_dpt.declarations.interface import MASK, Declarer
from mmf_dpt.declarations.registry import load_declarer
from mmf_dpt.dpt.prompts import FORMS, Prompt, PromptBuilder, answer_tokens, batch_prompts
from mmf_dpt.errors import require_choice
from mmf_dpt.options import parse_options
from mmf_dpt.plugins.datasets.fields import text_fields
from mmf_dpt.plugins.models.options import TASKS


@dataclass
class DeclarerOptions:
    model: str = "rules"


@registry.register_processor("dpt_declarer")
class DeclarerProcessor(BaseProcessor):
    """{"text": question} -> the same with a "declaration"."""

    def __init__(self, config: Mapping[str, Any], **_: object) -> None:
        self.model = parse_options(DeclarerOptions, config, "dpt_declarer").model

    @cached_property
    def declarer(self) -> Declarer:
        return load_declarer(self.model)

    @classmethod
    def check_params(cls, params: Mapping[str, Any], path: str) -> None:
        parse_options(DeclarerOptions, params, path)

    def __call__(self, item: Mapping[str, Any]) -> dict[str, Any]:
        return {**item, "declaration": self.declarer([item["text"]])[0]}


@dataclass
class PromptOptions:
    backbone: dict[str, Any] = MISSING
    task: str = MISSING
    prompt: str = "declaration"

    def __post_init__(self) -> None:
        require_choice("task", self.task, TASKS)
        require_choice("prompt", self.prompt, FORMS)


@registry.register_processor("dpt_prompt")
class PromptProcessor(BaseProcessor):
    """{"text", "declaration"} -> the model's text fields. An "answer_length" in tokens reserves room for answers."""

    def __init__(self, config: Mapping[str, Any], **_: object) -> None:
        options = parse_options(PromptOptions, config, "dpt_prompt")
        backbone, backbone_options = parse_backbone(options.backbone, "dpt_prompt.backbone")
        self.tokenizer = backbone.load_tokenizer(backbone_options)
        self.form = None if options.task == "baseline" else options.prompt
        self.has_declaration = self.form in ("declaration", "declaration_only")

    @classmethod
    def check_params(cls, params: Mapping[str, Any], path: str) -> None:
        parse_options(PromptOptions, params, path)

    def prompts(self, questions: Sequence[str], declarations: Sequence[str], answer_length: int) -> list[Prompt]:
        if self.form is None:
            return PromptBuilder(self.tokenizer, 0).plain(questions)
        builder = PromptBuilder(self.tokenizer, answer_length, self.form)
        return builder.declared(questions, declarations if self.has_declaration else [MASK] * len(questions))

    def __call__(self, item: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        prompts = self.prompts([item["text"]], [item["declaration"]], item.get("answer_length", 1))
        return {name: column[0] for name, column in text_fields(batch_prompts(prompts)).items()}


@dataclass
class TextOptions(PromptOptions):
    declarer: str = "rules"
    answers: str = MISSING


@registry.register_processor("dpt_text")
class TextProcessor(BaseProcessor):
    """Both of the above as the `text_processor` of MMF's own datasets, which need all prompts to be of one length.

    `answers` is their vocabulary file, for whose longest answer a prompt leaves room.
    """

    def __init__(self, config: Mapping[str, Any], data_dir: str = ".", **_: object) -> None:
        options = parse_options(TextOptions, config, "dpt_text")
        self.declare = DeclarerProcessor({"model": options.declarer})
        self.prompt = PromptProcessor({key: config[key] for key in ("backbone", "task", "prompt") if key in config})
        answers = read_answers(Path(data_dir, options.answers).expanduser())
        self.answer_length = max(map(len, answer_tokens(self.prompt.tokenizer, answers)))

    def get_vocab_size(self) -> int:
        return self.prompt.tokenizer.size

    def __call__(self, item: Mapping[str, Any]) -> dict[str, Any]:
        declared = self.declare(item) if self.prompt.has_declaration else {**item, "declaration": MASK}
        fields = self.prompt({**declared, "answer_length": self.answer_length})
        padding = (0, self.prompt.tokenizer.max_length - len(fields["input_ids"]))
        for name, fill in {"input_ids": 0, "input_mask": 0, "word_index": NO_INDEX}.items():
            fields[name] = torch.nn.functional.pad(fields[name], padding, value=fill)
        return {"text": item["text"], **fields}
