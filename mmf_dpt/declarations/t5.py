"""The paper's declarer: T5, tuned to translate a question into its declaration."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from tokenizers import AddedToken
from torch import Tensor
from transformers import AutoTokenizer, T5ForConditionalGeneration
from transformers.utils import logging as transformers_logging

from mmf_dpt.declarations.interface import MASK, Declarer
from mmf_dpt.declarations.rules import RuleDeclarer, declare
from mmf_dpt.errors import UserError, first_line, join_names
from mmf_dpt.files.cache import digest, file_stamps
from mmf_dpt.files.hub import NO_HUB_CODE, WEIGHT_FILES, read_config, require_file
from mmf_dpt.sequences import batched

MAX_TOKENS = 96
BATCH_SIZES = {"cpu": 64, "cuda": 1024}

# The token that stood for a gap in T5's pre-training.
SENTINEL = "<extra_id_0>"


class T5Text:
    """T5's tokenizer, with the mask as one token."""

    def __init__(self, source: str) -> None:
        advice = "A run of projects/dpt/declarer.yaml leaves its T5 in declarer/."
        if read_config(source, advice).get("model_type") != "t5":
            raise UserError(f"'{source}' is no T5.")
        self.tokenizer = AutoTokenizer.from_pretrained(
            require_file(source, "tokenizer.json").parent, trust_remote_code=False
        )
        self.knew_mask = MASK in self.tokenizer.get_added_vocab()
        self.tokenizer.add_tokens(AddedToken(MASK, normalized=False))

    def questions(self, questions: Sequence[str]) -> dict[str, Tensor]:
        """The encoder's `input_ids` and `attention_mask`."""
        return self._encode([" ".join(question.lower().split()) for question in questions])

    def labels(self, declarations: Sequence[str]) -> Tensor:
        """The decoder's targets [N, T], with -100 for padding."""
        encoded = self._encode(declarations)
        return encoded["input_ids"].masked_fill(encoded["attention_mask"] == 0, -100)

    def declarations(self, ids: Tensor) -> list[str]:
        """The text of generated `ids` [N, T]."""
        texts = self.tokenizer.batch_decode(ids, skip_special_tokens=True)
        return [_space_mask(text) for text in texts]

    def lengths(self, texts: Sequence[str]) -> NDArray[np.int64]:
        """Each text's number of tokens."""
        return np.array([len(self.tokenizer.tokenize(text)) for text in texts])

    def _encode(self, texts: Sequence[str]) -> dict[str, Tensor]:
        encoded = self.tokenizer(list(texts), padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
        return dict(encoded)


def _space_mask(text: str) -> str:
    """Restore the spaces around the mask, of which the tokenizer keeps no record for a token that was added to it."""
    words = text.replace(MASK, f" {MASK} ").split()
    return re.sub(r"(?<=\]) (?=[.,'?!])", "", " ".join(words))


def load_t5(source: str, text: T5Text, **settings: Any) -> T5ForConditionalGeneration:
    """A whole T5. A mask that is new to the model takes over the vector of the sentinel."""
    transformers_logging.disable_progress_bar()
    folder = require_file(source, *WEIGHT_FILES).parent
    try:
        loaded: Any = T5ForConditionalGeneration.from_pretrained(
            folder, output_loading_info=True, **NO_HUB_CODE, **settings
        )
    except (OSError, RuntimeError, ValueError, SafetensorError) as error:
        raise UserError(f"Cannot load a T5 from '{source}': {first_line(error)}") from error
    model, report = loaded
    if report["missing_keys"]:
        raise UserError(f"'{source}' is no whole T5. It lacks {join_names(sorted(report['missing_keys']), 3)}.")
    if not text.knew_mask:
        if len(text.tokenizer) > model.config.vocab_size:
            model.resize_token_embeddings(len(text.tokenizer), mean_resizing=False)
        rows: Any = text.tokenizer.convert_tokens_to_ids([MASK, SENTINEL])
        for table in {model.get_input_embeddings().weight, model.get_output_embeddings().weight}:
            table.data[rows] = table.data[rows[::-1]]
    model.generation_config.max_length = MAX_TOKENS
    return model


def generate(model: Any, questions: dict[str, Tensor]) -> Tensor:
    """The ids [N, MAX_TOKENS] of greedy declarations."""
    ids = model.generate(**questions, do_sample=False, num_beams=1)
    return torch.nn.functional.pad(ids, (0, MAX_TOKENS - ids.shape[1]), value=model.config.pad_token_id)


def or_by_rules(question: str, generated: str) -> str:
    """T5's declaration if it has exactly one mask, and else that of the rules."""
    return generated if generated.count(MASK) == 1 else declare(question)


class T5Declarer(Declarer):
    """A trained T5, which is loaded on first use. By default it runs on a GPU if there is one."""

    def __init__(self, source: str, device: str | None = None) -> None:
        self.source = source
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._text = T5Text(source)
        if not self._text.knew_mask:
            raise UserError(f"'{source}' has not been trained to declare. projects/dpt/declarer.yaml does that.")

    @property
    def key(self) -> str:
        return digest([RuleDeclarer().key, file_stamps([require_file(self.source, *WEIGHT_FILES)])])

    @cached_property
    def _model(self) -> Any:
        model: Any = load_t5(self.source, self._text)
        return model.to(self.device)

    def export(self, folder: Path) -> Path:
        """Write it as a hub folder."""
        self._model.save_pretrained(folder)
        self._text.tokenizer.save_pretrained(folder)
        return folder

    def __call__(self, questions: Sequence[str]) -> list[str]:
        by_length = sorted(set(questions), key=lambda question: (len(question), question))
        batch_size = BATCH_SIZES.get(self.device.type, BATCH_SIZES["cpu"])
        declarations = {}
        for batch in batched(by_length, batch_size):
            inputs = {name: tensor.to(self.device) for name, tensor in self._text.questions(batch).items()}
            texts = self._text.declarations(generate(self._model, inputs))
            for question, generated in zip(batch, texts, strict=True):
                declarations[question] = or_by_rules(question, generated)
                if declarations[question] != generated:
                    self.fallbacks += 1
        return [declarations[question] for question in questions]

    def __getstate__(self) -> dict[str, object]:
        """A copy, such as a data worker's, loads the network again only if it needs it."""
        return {name: value for name, value in vars(self).items() if name != "_model"}
