"""Training GAP's grounder from examples, with no MMF."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from omegaconf import OmegaConf

from mmf_dpt.backbones.tower import ImageTower
from mmf_dpt.data.images.regions import Regions, check_regions
from mmf_dpt.errors import UserError
from mmf_dpt.gap.grounder import Grounder, GrounderBatch, GrounderOptions, vocabulary_sample
from mmf_dpt.gap.phrases import commonest_words
from mmf_dpt.model.batch import Example, image_key
from mmf_dpt.model.pipeline import load_photo
from mmf_dpt.model.saved_grounder import GROUNDER
from mmf_dpt.options import parse_options
from mmf_dpt.sequences import distinct
from mmf_dpt.shipped import default_config_path


def build_grounder(examples: Sequence[Example], options: Mapping[str, Any] | None = None) -> Grounder:
    """An untrained grounder for the words and the regions of the training `examples`.

    `options` are those of `model_config.dpt_grounder`. `grounder(grounder_batch(grounder, examples))` is its loss.
    """
    if not examples:
        raise UserError("A grounder needs at least one example.")
    defaults: Any = OmegaConf.load(default_config_path(f"models/{GROUNDER}"))
    section: Any = OmegaConf.merge(defaults.model_config[GROUNDER], options or {})
    parsed = parse_options(GrounderOptions, section, "options")
    sample = [examples[index] for index in vocabulary_sample(len(examples))]
    images = [image_key(example.image) for example in sample]
    vocabulary = commonest_words([example.question for example in sample], parsed.vocabulary_size, images)
    [regions], _ = _regions(examples[:1], parsed.load_tower(), torch.device("cpu"))
    return Grounder.load(parsed, regions.features.shape[1], vocabulary, regions.detector)


def grounder_batch(grounder: Grounder, examples: Sequence[Example]) -> GrounderBatch:
    """The examples as the grounder's input, on its device. Each question's negatives are the other images."""
    device = grounder.regions.weight.device
    images, image_index = _regions(examples, grounder.tower, device)
    questions = [example.question for example in examples]
    return GrounderBatch.of(grounder.tokenizer, questions, images, image_index).to(device)


def _regions(
    examples: Sequence[Example], tower: ImageTower | None, device: torch.device
) -> tuple[list[Regions], list[int]]:
    """The regions of each distinct image, or its patches by `tower`; and which image each example is on."""
    if tower:
        photos, image_index = distinct((example.image for example in examples), image_key)
        encoded = tower.encode([load_photo(photo) for photo in photos], device)
        return [states.patches() for states in encoded], image_index
    images, image_index = distinct((example.grounder_regions or example.image for example in examples), id)
    regions = []
    for image in images:
        if not isinstance(image, Regions):
            raise UserError("With a photo, GAP's grounder needs `grounder_regions`, or a `tower` in its options.")
        check_regions(image)
        regions.append(image.in_half_precision())
    return regions, image_index
