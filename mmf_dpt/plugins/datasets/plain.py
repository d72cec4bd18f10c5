"""Our datasets under an MMF model without DPT: the baseline, on the same questions, answers and features."""

from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

from mmf_dpt.data.questions.answers import read_answers
from mmf_dpt.errors import UserError
from mmf_dpt.files.runs import ANSWER_LIST, checkpoint_to_load
from mmf_dpt.mmf_compat.defaults import QUESTION_DATASETS, VQA_LOSSES
from mmf_dpt.mmf_compat.yaml_files import load_yaml
from mmf_dpt.model.options import MMF_BACKBONE, SECTION
from mmf_dpt.plugins.datasets.dataset import ImageQuestions
from mmf_dpt.plugins.datasets.mmf_fields import FieldOptions, model_fields
from mmf_dpt.shipped import SHIPPED_ROOT, with_defaults

DEFAULT_TOKENIZER = "google-bert/bert-base-uncased"
TOKENIZER_OF_A_DATASET = "processors.text_processor.params.tokenizer_config.type"
BERT_OF_A_MODEL = ("bert_model_name", "transformer_base", "text_embeddings.bert_model_name")


class PlainQuestions(ImageQuestions):
    """One split, in MMF's usual fields. The text is the question alone."""

    @cached_property
    def _fields(self) -> FieldOptions:
        section = self.pipeline.options.backbone
        return FieldOptions(**{field.name: section[field.name] for field in fields(FieldOptions)})

    def __getitems__(self, indices: Sequence[int]) -> dict[str, Any]:
        batch = super().__getitems__(indices)
        inputs = batch.pop("inputs")
        if inputs.choices:
            raise UserError("Only the model dpt takes a question's own choices. Set `columns.choices` to null.")
        if "targets" in batch:
            batch["labels"] = batch["targets"].argmax(1)  # VinVL's loss takes these.
        return batch | model_fields(inputs.prompts.ids, inputs.prompts, inputs.images, self._fields)


def plain_inputs(config: DictConfig) -> dict[str, Any]:
    """The section of the backbone `mmf` that describes the inputs of the run's model: the config's, or its preset's."""
    section = OmegaConf.select(config, f"{SECTION}.backbone")
    if section is None or section.get("model") != config.model:
        section = _preset(config.model) or {}
    section = with_defaults("backbones/mmf", section)
    section.merge_with({"type": MMF_BACKBONE, "model": config.model, "weights": None})
    whole = OmegaConf.create(OmegaConf.to_container(section), parent=config)
    follow_the_model(whole, config)
    resolved: Any = OmegaConf.to_container(whole)
    return resolved


def _preset(model: str) -> DictConfig | None:
    """The backbone's section in the preset for `model`, if there is one."""
    path = SHIPPED_ROOT / "configs" / "adapters" / f"{model}.yaml"
    return load_yaml(str(path)).model_config.dpt.backbone if path.is_file() else None


def require_features(config: DictConfig) -> None:
    """Refuse a dataset of MMF's that loads only photos, for a model that reads none."""
    model = OmegaConf.select(config, f"{SECTION}.backbone.model") if config.model == "dpt" else config.model
    key = f"dataset_config.{config.datasets}.use_features"
    if OmegaConf.select(config, key) is False and (preset := _preset(str(model))) and "photo_size" not in preset:
        raise UserError(f"The model {model} reads region features, but {key} is false.")


def follow_the_model(backbone: Any, config: DictConfig) -> None:
    """Complete the section of a `backbone` of the type `mmf` by what `config` gives that model without DPT."""
    model = f"model_config.{backbone.model}"
    OmegaConf.resolve(backbone)  # A preset may name the model's options, and MMF copies the section away from them.
    if OmegaConf.select(config, f"{model}.direct_features_input"):
        backbone.photo_size = None
    if backbone.tokenizer is None:
        of_datasets = [
            f"dataset_config.{name}.{TOKENIZER_OF_A_DATASET}" for name in (config.datasets, *config.dataset_config)
        ]
        keys = [of_datasets[0], *(f"{model}.{key}" for key in BERT_OF_A_MODEL), *of_datasets]
        backbone.tokenizer = next(filter(None, (OmegaConf.select(config, key) for key in keys)), DEFAULT_TOKENIZER)


def score_officially(config: DictConfig) -> None:
    """Put our accuracy in place of MMF's, which takes answer 0 for <unk>, in a config written for MMF's data."""
    metrics = config.evaluation.metrics
    if OmegaConf.is_list(metrics):
        names = [metric.get("type") if OmegaConf.is_dict(metric) else metric for metric in metrics]
        config.evaluation.metrics = [
            metric for metric, name in zip(metrics, names, strict=True) if name != "vqa_accuracy"
        ]
        if "vqa_accuracy" in names and "dpt_accuracy" not in names:
            config.evaluation.metrics.append("dpt_accuracy")
    dataset, _, metric = str(OmegaConf.select(config, "training.early_stop.criteria")).rpartition("/")
    if dataset in QUESTION_DATASETS or metric == "vqa_accuracy":
        metric = "dpt_accuracy" if metric == "vqa_accuracy" else metric
        config.training.early_stop.criteria = f"{config.datasets}/{metric}"


def name_heads_by_the_dataset(config: DictConfig) -> None:
    """UNITER and ViLT look their head and loss up by the dataset's name, and VinVL its head as "mlp"."""
    section = config.model_config[config.model]
    heads = section.get("heads")
    if not OmegaConf.is_dict(heads):
        return
    name = "mlp" if config.model == "vinvl" else config.datasets
    source = next((key for key in (name, *QUESTION_DATASETS, "test") if key in heads), None)
    if source not in (name, None):
        heads[name] = heads[source]
        section.tasks = name
        losses = section.get("losses") or {}
        section.losses = {**losses, name: losses.get(source, VQA_LOSSES[0]["type"])}


def set_number_of_answers(config: DictConfig, count: int) -> None:
    """Set `num_labels` in the section of the run's model, and in each of its heads."""

    def update(node: Any) -> None:
        if OmegaConf.is_dict(node) and "num_labels" in node:
            node.num_labels = count
        for child in node.values() if OmegaConf.is_dict(node) else node:
            if OmegaConf.is_config(child):
                update(child)

    with open_dict(config):
        section = config.model_config[config.model]
        section.num_labels = count
        update(section)


def stored_answers(config: DictConfig) -> list[str] | None:
    """The answer list of the plain model's checkpoint that the run loads. MMF's own checkpoints hold none."""
    checkpoint = checkpoint_to_load(config) if config.model != "dpt" else None
    if checkpoint is None:
        return None
    run_folder = checkpoint.parents[1] if checkpoint.parent.name == "models" else checkpoint.parent
    if (run_folder / ANSWER_LIST).is_file():
        return read_answers(run_folder / ANSWER_LIST)
    raise UserError(
        f"{checkpoint} does not say which answers it scores, and has no {ANSWER_LIST} beside it. "
        f"Name its list in dataset_config.{config.datasets}.answers."
    )
