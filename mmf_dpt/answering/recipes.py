"""All that it takes to answer, from a run's weights or from pre-trained ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from torch import Tensor

from mmf_dpt.answering.assembly import HEADS
from mmf_dpt.backbones import complete_backbone
from mmf_dpt.backbones.checkpoints.pretrained import PretrainedCheckpoint
from mmf_dpt.backbones.links import BOX_SIZE
from mmf_dpt.data.datasets.catalog import DATASETS
from mmf_dpt.errors import UserError
from mmf_dpt.extraction.extractors import DETR, Extractor
from mmf_dpt.shipped import default_config
from mmf_dpt.training.checkpoints import EXTRA_STATE, read_state, stored_answers

FINAL = "dpt_final.pth"
ALL_REGIONS = 100


@dataclass(frozen=True)
class Recipe:
    model: dict[str, Any]  # model_config.dpt
    answers: list[str]
    images: dict[str, Any]  # feature_size, detector, max_regions and tags
    precision: str = "auto"
    weights: Mapping[str, Tensor] | None = None  # None: the pre-trained ones.
    grounder: dict[str, Any] | None = None  # options, vocabulary and detector
    grounder_weights: Mapping[str, Tensor] = field(default_factory=dict)
    dataset: tuple[str, dict[str, Any]] | None = None  # The name and options of the one that image ids refer to.


def of_run(path: Path) -> Recipe:
    """`path` is a run's folder, or one of its checkpoints."""
    if not (file := path / FINAL if path.is_dir() else path).is_file():
        raise UserError(f"{path} is neither a finished run of the dpt model, with a {FINAL}, nor an export.")
    state = read_state(file)
    answers, extra = stored_answers(state), state.pop(EXTRA_STATE)
    config, name = extra["config"], extra["config"]["datasets"]
    model, data = config["model_config"]["dpt"], config["dataset_config"][name]
    if model["backbone"]["type"] == "mmf" or not {model["mlm_head"], model["itm_head"]} <= {*HEADS}:
        raise UserError(f"The model in {path} has parts that only MMF builds. mmf_predict answers with it.")
    is_ours = name in DATASETS
    if is_ours and [entry["type"] for entry in data["processors"].values()] != ["dpt_declarer", "dpt_prompt"]:
        raise UserError(f"The model in {path} has processors that only MMF builds. mmf_predict answers with it.")
    limits = {"max_regions": data.get("max_regions" if is_ours else "max_features", ALL_REGIONS)}
    images = {**extra["features"], **limits, "tags": data.get("tags")}
    grounder = dict(extra.get("grounder") or {})
    about = grounder.pop(EXTRA_STATE, None)
    regions = {f"regions.{key}": value for key, value in grounder.items()}
    precision = config["training"].get("precision", "fp32")
    return Recipe(model, answers, images, precision, state, about, regions, (name, data) if is_ours else None)


def zero_shot(weights: str, choices: Sequence[str]) -> Recipe:
    """Equations 13 and 14. A BERT that has never seen an image reads the detector's tags in place of the regions."""
    answers = list(dict.fromkeys(filter(None, map(str.strip, choices))))
    if isinstance(choices, str) or len(answers) < 2:
        raise UserError("Zero-shot answering needs a list of two or more choices, such as --choices red,green,blue.")
    checkpoint = PretrainedCheckpoint(weights)
    kind, size = _kind(checkpoint)
    backbone = complete_backbone({"type": kind, "weights": weights}, "backbone")
    defaults: Any = OmegaConf.load(default_config("models/dpt"))
    model: Any = OmegaConf.to_container(defaults.model_config.dpt)
    model |= {"backbone": OmegaConf.to_container(backbone, resolve=True), "declarer": "rules"}
    model |= {"mlm_head": "dpt_mlm_pretrained", "itm_head": "dpt_itm_pretrained"}
    images: dict[str, Any] = {"feature_size": size, "detector": None, "max_regions": ALL_REGIONS, "tags": "described"}
    if kind == "vinvl" and not size:
        images |= {"max_regions": 0, "tags": "distinct", "detector": Extractor(DETR, 800, 36).name}
    return Recipe(model, answers, images)


def _kind(checkpoint: PretrainedCheckpoint) -> tuple[str, int]:
    """The backbone's type, and the size of the features that it was pre-trained on, if any."""
    layers = {"uniter": r"img_linear", "lxmert": r"visn_fc\.visn_fc", "vinvl": r"img_embedding(?:\.0)?"}
    for kind, layer in layers.items():
        if key := checkpoint.find(rf"((?:.*\.)?{layer}\.weight)"):
            return kind, checkpoint.shape(key)[1] - BOX_SIZE * (kind == "vinvl")
    return "vilt" if checkpoint.find(r"(.*patch_embed.*)") else "vinvl", 0
