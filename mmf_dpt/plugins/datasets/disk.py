"""How much disk a run's caches take, estimated from its questions and a sample of its features."""

import pyarrow.compute as pc
from mmf.common.registry import registry
from omegaconf import DictConfig

from mmf_dpt.data.datasets.source import DatasetFolder
from mmf_dpt.plugins.datasets.builder import ImageQuestionsBuilder
from mmf_dpt.plugins.datasets.options import DatasetOptions

# What declarations and token ids add to a question table, and the length of a word with its space, both on GQA.
BYTES_FOR_A_CHARACTER, CHARACTERS_IN_A_WORD = 4.5, 5


def cache_bytes(config: DictConfig) -> dict[str, int]:
    """By the kind of cache, with the parts that exist already. The question tables are built, to count them."""
    builder = registry.get_builder_class(config.datasets)
    if not (builder and issubclass(builder, ImageQuestionsBuilder)):
        return {}
    options = builder.options(config.dataset_config[config.datasets], config.model)
    source, roles = builder.source(options), options.roles(config.run_type, builder.section())
    splits = {tuple(files) for role in roles if (files := options.plan.files_of(role))}
    tables = [source.questions(files).arrow for files in splits]
    characters = sum(pc.sum(pc.binary_length(table["question"])).as_py() for table in tables)
    sizes = {"questions": sum(table.nbytes for table in tables)}
    if isinstance(source, DatasetFolder) and "regions" in builder.image_kinds(options):
        sizes["regions"] = source.region_bytes()
    if isinstance(options, DatasetOptions):
        sizes["declarations and prompts"] = round(BYTES_FOR_A_CHARACTER * characters)
        if options.grounder:
            sizes["priors, at most"] = 2 * characters // CHARACTERS_IN_A_WORD * (options.max_regions + 1)
    return sizes
