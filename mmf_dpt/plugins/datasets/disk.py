"""How much disk a run's caches take, estimated from its questions and a sample of its features."""

import pyarrow.compute as pc
from mmf.common.registry import registry
from omegaconf import DictConfig

from mmf_dpt.backbones.registry import load_tower, parse_backbone
from mmf_dpt.data.datasets.source import DatasetFolder
from mmf_dpt.plugins.datasets.builder import ImageQuestionsBuilder
from mmf_dpt.plugins.datasets.inputs import grounder_tower, model_options
from mmf_dpt.plugins.datasets.options import DatasetOptions

# What declarations and token ids add to a question table, and the length of a word with its space, both on GQA.
BYTES_FOR_A_CHARACTER = 4.5
CHARACTERS_IN_A_WORD = 5
BYTES_FOR_A_BOX = 18  # In a prior: its corners and its weight.


def cache_bytes(config: DictConfig) -> dict[str, int]:
    """The bytes of each kind of cache, built or not. The question tables are built here, to count them."""
    builder = registry.get_builder_class(config.datasets)
    if not (builder and issubclass(builder, ImageQuestionsBuilder)):
        return {}
    options = builder.options(config)
    source = builder.source(config)
    roles = options.roles(config.run_type, builder.section())
    splits = {tuple(options.plan.splits_of(role)) for role in roles} - {()}
    tables = [source.questions(names).arrow for names in splits]
    characters = sum(pc.sum(pc.binary_length(table["question"]), min_count=0).as_py() for table in tables)
    sizes = {"questions": sum(table.nbytes for table in tables)}
    if isinstance(source, DatasetFolder) and "regions" in builder.image_kinds(config):
        sizes["regions"] = source.region_bytes()
    if isinstance(options, DatasetOptions):
        sizes["declarations and prompts"] = round(BYTES_FOR_A_CHARACTER * characters)
        model = model_options(config)
        backbone_class, backbone_options = parse_backbone(model.backbone)
        towers = [backbone_class.load_processor(backbone_options).tower] if model.needs_photos else []
        regions = options.max_regions
        section = grounder_tower(config) if model.uses_grounder else None
        if section and (patches := load_tower(section)):
            towers.append(patches)
            regions = patches.shape()[0]
        bytes_for_a_photo = {str(tower.key): tower.bytes_for_a_photo() for tower in towers if tower}
        if bytes_for_a_photo:
            image_ids = {image for table in tables for image in pc.unique(table["image_id"]).to_pylist()}
            sizes["image tower's states"] = len(image_ids) * sum(bytes_for_a_photo.values())
        if model.uses_grounder:
            count = sum(map(len, tables))
            words = characters // CHARACTERS_IN_A_WORD
            sizes["priors, at most"] = 2 * words * (regions + 1) + BYTES_FOR_A_BOX * regions * count
    return sizes
