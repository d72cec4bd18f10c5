"""Training GAP's grounder from examples, with no MMF."""

from collections.abc import Mapping, Sequence
from typing import Any

from omegaconf import OmegaConf

from mmf_dpt.data.images.regions import Regions, check_regions
from mmf_dpt.errors import UserError
from mmf_dpt.gap.grounder import Grounder, GrounderBatch, GrounderOptions, vocabulary_sample
from mmf_dpt.gap.phrases import commonest_words
from mmf_dpt.model.batch import Example, distinct
from mmf_dpt.model.saved_grounder import GROUNDER
from mmf_dpt.options import parse_options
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
    sample = [examples[index].question for index in vocabulary_sample(len(examples))]
    vocabulary = commonest_words(sample, parsed.vocabulary_size)
    regions = _regions(examples[0])
    return Grounder.load(parsed, regions.features.shape[1], vocabulary, regions.detector)


def grounder_batch(grounder: Grounder, examples: Sequence[Example]) -> GrounderBatch:
    """The examples as the grounder's input, on its device. Each question's negatives are the other images."""
    images, image_index = distinct((_regions(example) for example in examples), id)
    for image in images:
        check_regions(image)
    questions = [example.question for example in examples]
    batch = GrounderBatch.of(
        grounder.tokenizer, questions, [image.in_half_precision() for image in images], image_index
    )
    return batch.to(grounder.regions.weight.device)


def _regions(example: Example) -> Regions:
    regions = example.grounder_regions or example.image
    if not isinstance(regions, Regions):
        raise UserError("GAP's grounder reads regions. With a photo, give them as `grounder_regions`.")
    return regions
