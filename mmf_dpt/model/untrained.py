"""The model as it was before any training, beside the one that has trained. They share all that is frozen."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from unittest.mock import patch

import torch
from torch import Tensor

from mmf_dpt.backbones.batches import TextBatch
from mmf_dpt.dpt.decoder_scorer import DecoderScorer
from mmf_dpt.dpt.likelihood import WrittenAnswer
from mmf_dpt.dpt.model import Dpt, DptOutput
from mmf_dpt.errors import UserError
from mmf_dpt.files.atomic import write_text
from mmf_dpt.files.cache import cache_root, digest
from mmf_dpt.model.batch import Batch
from mmf_dpt.modules.lora import is_adapter, without_adapters

WRITTEN_ANSWERS = 8
# Raise this when the same weights come to write other answers.
FORMAT_VERSION = 1


class Untrained:
    """Holds the first values of the `weights` of `dpt` that train. LoRA's adapters need none: they are switched off.

    They `come_with_the_base` unless the model started from an export, which has only trained ones.
    """

    def __init__(self, dpt: Dpt) -> None:
        self.dpt = dpt
        self.has_decoder = isinstance(dpt.scorer, DecoderScorer)
        self.come_with_the_base = True
        # A decoder's own answers owe nothing to the layers that DPT adds.
        used = dpt.backbone.named_parameters("backbone") if self.has_decoder else dpt.named_parameters()
        self.weights: Mapping[str, Tensor] = {
            name: weight.detach().cpu().clone()
            for name, weight in used
            if weight.requires_grad and not is_adapter(name)
        }

    def take(self, weights: Mapping[str, Tensor]) -> None:
        """Use `weights` that were saved with the model, if there are any."""
        if weights:
            self.weights = weights
            self.come_with_the_base = False

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Inside the block, `dpt` has the untrained weights."""
        parameters = {name: self.dpt.get_parameter(name) for name in self.weights}
        trained = {name: parameter.data for name, parameter in parameters.items()}

        def put(values: Mapping[str, Tensor]) -> None:
            for name, parameter in parameters.items():
                parameter.data = values[name].to(parameter)
            torch.clear_autocast_cache()

        put(self.weights)
        try:
            with without_adapters(self.dpt.backbone):
                yield
        finally:
            put(trained)

    def prompts(self, batch: Batch) -> TextBatch:
        """A decoder reads no blank."""
        prompts = batch.prompts
        return replace(prompts, output_positions=prompts.output_positions[:, :0]) if self.has_decoder else prompts

    def rank(self, batch: Batch) -> DptOutput:
        """Its p1, over the list or a question's own choices."""
        with self.in_place(), patch.object(self.dpt, "memory", None):
            questions = self.dpt.prepare(self.prompts(batch), batch.images, choices=batch.choices)
            return self.dpt.propose(questions, batch.images)

    def write(self, batch: Batch) -> Sequence[Sequence[WrittenAnswer]]:
        """Each question's answers in the decoder's own words, the greedy one first.

        They do not depend on the answer list. So a run, whose batches name their photos, keeps them in the cache.
        """
        if not batch.photo_checksums:
            return self._write(batch)
        prompts = batch.prompts
        files = [self._folder / f"{batch.photo_checksums[image]}.json" for image in prompts.image_index.tolist()]
        keys = [digest(ids[mask].tolist()) for ids, mask in zip(prompts.ids, prompts.mask, strict=True)]
        known = {file: _read_answers(file) for file in dict.fromkeys(files)}
        if any(key not in known[file] for file, key in zip(files, keys, strict=True)):
            for file, key, answers in zip(files, keys, self._write(batch), strict=True):
                known[file].setdefault(key, answers)
            for file, answers_by_key in known.items():
                _write_answers(file, answers_by_key)
        return [known[file][key] for file, key in zip(files, keys, strict=True)]

    def _write(self, batch: Batch) -> list[list[WrittenAnswer]]:
        scorer = self.dpt.scorer
        if not isinstance(scorer, DecoderScorer):
            raise TypeError("Only a decoder writes answers.")
        with self.in_place():
            return scorer.write(self.dpt.prepare(self.prompts(batch), batch.images), WRITTEN_ANSWERS)

    @cached_property
    def _folder(self) -> Path:
        """Named by the untrained weights, and by all else but the photo and the prompt that decides an answer."""
        backbone = self.dpt.backbone
        checksum = 0
        for name, weight in backbone.named_parameters("backbone"):
            if not is_adapter(name):
                values = self.weights.get(name, weight).detach().cpu()
                checksum = zlib.crc32(values.reshape(-1).view(torch.uint8).numpy().data, checksum)
        device = self.dpt.answer_ids.device.type
        precision = str(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else None
        key = [FORMAT_VERSION, checksum, repr(backbone.options), device, precision, WRITTEN_ANSWERS]
        return cache_root() / "untrained" / digest(key)


def _read_answers(file: Path) -> dict[str, list[WrittenAnswer]]:
    """One photo's answers by prompt. A file that is missing or damaged has none."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        checksum, answers = json.loads(file.read_bytes())
        if checksum == digest(answers):
            return {key: [WrittenAnswer(**answer) for answer in written] for key, written in answers.items()}
    return {}


def _write_answers(file: Path, known: Mapping[str, Sequence[WrittenAnswer]]) -> None:
    answers = {key: [asdict(answer) for answer in written] for key, written in known.items()}
    with suppress(OSError, UserError):  # The cache may be read-only.
        file.parent.mkdir(parents=True, exist_ok=True)
        write_text(file, json.dumps([digest(answers), answers]))
