"""`VqaModel` as the MMF model `dpt`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any, cast

from mmf.common.registry import registry
from mmf.models.base_model import BaseModel
from mmf.modules.losses import Losses
from omegaconf import DictConfig, OmegaConf
from torch import Tensor, nn

from mmf_dpt.console import notice
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.pickles import load_torch
from mmf_dpt.files.runs import checkpoint_to_load, loads_parts
from mmf_dpt.mmf_compat.checks import require_registered, splits_in_use
from mmf_dpt.mmf_compat.defaults import is_our_dataset
from mmf_dpt.model import old_formats
from mmf_dpt.model.batch import Batch
from mmf_dpt.model.build import assemble
from mmf_dpt.model.confidence import Confidence
from mmf_dpt.model.module import VqaModel
from mmf_dpt.model.options import MMF_BACKBONE, SECTION, parse_model_options, part_defaults
from mmf_dpt.model.saved import SavedModel
from mmf_dpt.model.saving import (
    complete_tensors,
    frozen_pretrained_tensors,
    pin_sources,
    rebuild,
    require_same_pretrained_weights,
    take_fitted_parts,
)
from mmf_dpt.model.untrained import Untrained
from mmf_dpt.model.user_code import find_user_code
from mmf_dpt.model.warm_start import start_from
from mmf_dpt.options import require_section
from mmf_dpt.plugins.datasets.inputs import gives_verdict, model_options, run_pipeline, share_heads
from mmf_dpt.plugins.datasets.origin import follow_init_from, follow_scored_checkpoint, init_from
from mmf_dpt.plugins.datasets.upstream import dataset_info, model_inputs, set_up_for_dpt
from mmf_dpt.plugins.mmf_models.backbone import MmfBackbone
from mmf_dpt.plugins.models.gap_stages import gap_stages
from mmf_dpt.plugins.models.pretrained import find_checkpoint, stored_run
from mmf_dpt.plugins.models.stored_runs import keep_stored_memory, keep_stored_recipe
from mmf_dpt.registry import type_of
from mmf_dpt.shipped import default_config_path

ON_PRETRAINING_PHOTOS = ("dpt_gqa", "dpt_vqa2", "dpt_zoo_gqa", "dpt_zoo_vqa2")

share_heads()


@registry.register_model("dpt")
class DptModel(BaseModel):
    """Holds a `VqaModel`'s modules under the same keys, and has a `SavedModel` as its state dict."""

    earlier_stages = staticmethod(gap_stages)
    only_answers = False  # Whether it may skip the scores that cannot change an answer.
    is_tuning = False  # While it is, the tuned model answers alone, to be validated.
    baseline: Untrained | None = None  # In a run that ends with a verdict.
    compares = False  # Whether the baseline answers too.
    gpu_eval_batch_size = 256  # The least that keeps a GPU busy when scoring.
    vqa: VqaModel

    @classmethod
    def config_path(cls) -> str:
        return default_config_path("models/dpt")

    @classmethod
    def add_defaults(cls, config: DictConfig) -> None:
        require_section(config.model_config, "model_config")
        require_section(config.model_config.dpt, SECTION)
        share_heads()
        for key, part in part_defaults(config.model_config.dpt).items():
            OmegaConf.update(config.model_config.dpt, key, part, merge=False)
        is_mmf_model = config.model_config.dpt.backbone.type == MMF_BACKBONE
        if is_mmf_model:
            MmfBackbone.add_defaults(config)
        if not is_our_dataset(config.datasets):
            set_up_for_dpt(config, keeps_boxes=is_mmf_model and config.model_config.dpt.backbone.boxes == "pixels")

    @classmethod
    def check_config(cls, config: DictConfig) -> None:
        if config.model_config.dpt.init_from and not is_our_dataset(config.datasets):
            raise UserError(
                f"init_from needs one of the datasets dpt_*. On {config.datasets}, use checkpoint.resume_file."
            )
        follow_init_from(config)
        follow_scored_checkpoint(config)
        keep_stored_memory(config)
        keep_stored_recipe(config)
        options = model_options(config)
        if options.is_fitted and not (is_our_dataset(config.datasets) and config.training.trainer == "dpt"):
            raise UserError("combiner: fitted needs one of the datasets dpt_*, and training.trainer=dpt.")
        for loss in options.losses:
            require_registered(f"{SECTION}.losses", loss, "loss")
        of_the_list = [name for name in map(type_of, config.evaluation.metrics) if not name.startswith("dpt_")]
        if options.writes and of_the_list:
            raise UserError(
                f"The metric {of_the_list[0]} sees only listed answers, but answer_from is {options.answer_from}. "
                "Use dpt_accuracy."
            )
        if options.backbone["type"] == MMF_BACKBONE:
            MmfBackbone.check_config(config)
        if is_our_dataset(config.datasets):
            return
        if options.scores or options.has_own_prior:
            raise UserError(f"A score or a prior of your own needs one of the datasets dpt_*, not {config.datasets}.")
        needs_photos = options.backbone["type"] != MMF_BACKBONE and options.needs_photos
        if needs_photos or options.uses_grounder:
            lacked = "photos as patches" if needs_photos else "priors"
            raise UserError(f"{config.datasets} loads no {lacked}. The datasets dpt_zoo_* add them to the zoo's files.")

    @classmethod
    def from_pretrained(
        cls, model_name_or_path: str | PathLike[str], *_: object, trust_code: bool = False, **__: object
    ) -> "DptModel":
        """The trained model in a run's folder, a checkpoint, an export or a zoo's folder, in evaluation mode."""
        saved = SavedModel.read(find_checkpoint(str(model_name_or_path)))
        with stored_run(saved) as run_config:
            model = cls(OmegaConf.create(dict(saved.options)))
            model.run_config = run_config
            model._hold(rebuild(saved, trust_code))
        model.is_pretrained = True
        model.sources = dict(saved.sources)
        model.pretrained_tensors = set(saved.pretrained_tensors)
        return model.eval()

    def format_state_key(self, key: str) -> str:
        """The current name of a checkpoint's tensor. A checkpoint of an MMF model alone has that model's old names."""
        backbone: Any = self.dpt.backbone
        if isinstance(backbone, MmfBackbone) and not key.startswith("dpt."):
            return cast(BaseModel, backbone.model).format_state_key(key)
        return old_formats.upgrade_key(key)

    def _hold(self, model: VqaModel) -> None:
        object.__setattr__(self, "vqa", model)  # Not as a submodule, which would put its name before every key.
        self.dpt = model.dpt
        self.scores = model.scores
        self.gap = model.gap
        self.rubi = model.rubi
        self.register_state_dict_post_hook(_to_saved_form)
        self.register_load_state_dict_pre_hook(_from_saved_form)

    def build(self) -> None:
        self.run_config = registry.get("config")
        info = dataset_info(self.run_config.datasets)
        model = assemble(run_pipeline(self.run_config, parse_model_options(self.config), info))
        self._hold(model)
        _warn_of_other_detector(model, self.run_config.datasets)
        _warn_of_seen_photos(model, self.run_config)

        # MMF copies the parts of a checkpoint into the state dict's tensors, so that must then have all of them.
        self.pretrained_tensors = set() if loads_parts(self.run_config) else frozen_pretrained_tensors(model)
        if source := init_from(self.run_config):
            self._start_from(source)
        self.sources = pin_sources(model, self.pretrained_tensors)
        has_lost_its_start = model.options.init_from and not source
        if gives_verdict(self.run_config) and not (model.untrained or has_lost_its_start):
            self.baseline = Untrained(model.dpt)

    def _start_from(self, source: Path) -> None:
        saved = SavedModel.read(source)
        start_from(self.vqa, saved)
        self.pretrained_tensors -= set(saved.tensors)
        notice(f"Starting from {source}, with {len(self.vqa.answers) - len(saved.info.answers):,} new answers")
        if saved.run_config is None:
            notice("This run's checkpoints need that export, as they name its files. Their own export does not.")

    @property
    def needs_training(self) -> bool:
        return self.dpt.scorer.needs_training and not self.vqa.options.init_from

    def begin_tuning(self, has_updates: bool) -> None:
        """Drop the run's own fit and its confidence, which were of the weights so far."""
        self.vqa.confidence = Confidence()
        self.is_tuning = True
        self.vqa.fits = [fit for fit in self.vqa.fits if fit.is_inherited]
        self.vqa.is_tuned |= has_updates

    def init_losses(self) -> None:
        self.losses = Losses(self.vqa.options.active_losses)

    def forward(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        inputs = self.inputs(batch)
        outputs: dict[str, Any]
        if self.vqa.fits and not (self.is_tuning or self.training):
            outputs = {**self.vqa.fitted_outputs(inputs), "losses": {}}
        else:
            outputs = self.vqa.outputs(inputs, batch.get("draw"), self.only_answers)
        if self.compares and self.baseline:
            outputs["untrained_answer"] = self.vqa.untrained_answers(self.baseline, inputs)
        return outputs

    def inputs(self, batch: Mapping[str, Any]) -> Batch:
        inputs = model_inputs(batch, needs_regions=not isinstance(self.dpt.backbone, MmfBackbone))
        return replace(inputs, targets=batch.get("targets"))

    def get_optimizer_parameters(self, config: DictConfig) -> list[dict[str, Any]]:
        """An MMF model keeps its own groups. A run that began with ours goes on with those."""
        ours = self.vqa.parameter_groups(config.optimizer.params.lr)
        backbone = self.dpt.backbone
        if not isinstance(backbone, MmfBackbone) or _began_with(ours, config):
            return ours
        groups = backbone.parameter_groups(config)
        grouped = set(backbone.model.parameters())
        rest = [{**group, "params": [each for each in group["params"] if each not in grouped]} for group in ours]
        # DPT's heads take the weight decay that the model gives its own.
        decay = {key: groups[0][key] for key in ("weight_decay",) if key in groups[0]}
        return groups + [decay | group for group in rest if group["params"]]

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> Any:
        """Past MMF's own, which first copies every tensor."""
        return nn.Module.load_state_dict(self, state, strict)

    def saved(self, tensors: Mapping[str, Tensor]) -> SavedModel:
        """The model as a checkpoint holds it."""
        run_config: Any = OmegaConf.to_container(self.run_config, resolve=True)
        model = self.vqa
        left_out = set(self.pretrained_tensors)
        if not model.is_tuned:
            left_out |= {
                name for name, weight in self.named_parameters() if weight.requires_grad and self._builds(name)
            }
        untrained = model.untrained
        return SavedModel(
            options=asdict(self.vqa.options),
            info=self.vqa.pipeline.info,
            tensors={key: tensor for key, tensor in tensors.items() if key not in left_out},
            precision=run_config["training"].get("precision", "fp32"),
            sources=self.sources,
            pretrained_tensors=sorted(left_out),
            code=find_user_code(self.vqa.options),
            confidence=self.vqa.confidence,
            fits=model.fits,
            is_tuned=model.is_tuned,
            untrained_weights=untrained.weights if untrained and not untrained.come_with_the_base else {},
            run_config=run_config,
        )

    def _builds(self, name: str) -> bool:
        """Whether building the model gives a weight that has not trained its value, or one that is as good."""
        untrained = self.vqa.untrained
        return untrained is not None and (
            untrained.come_with_the_base or name.removeprefix("dpt.") not in untrained.weights
        )

    def tensors_to_load(self, saved: SavedModel) -> dict[str, Tensor]:
        """The whole state dict from a checkpoint, which must be of this model and its data."""
        info = self.vqa.pipeline.info
        _require_same_answers(info.answers, saved.info.answers)
        if not self.dpt.backbone.processor.reads_photos:
            saved.info.regions.require_features(info.regions.feature_size, info.regions.detector)
        require_same_pretrained_weights(saved, self.vqa)
        tensors = complete_tensors(saved, self.vqa)
        self.pretrained_tensors -= set(saved.tensors)  # Those may no longer be the pretrained ones.
        return tensors


def _to_saved_form(model: DptModel, state: dict[str, Any], prefix: str, _: object) -> None:
    """These two are hooks, so that they also run when a parallel wrapper saves or loads the model."""
    saved = model.saved(_take(state, prefix))
    state.update({prefix + key: value for key, value in saved.to_state().items()})


def _from_saved_form(model: DptModel, state: dict[str, Any], prefix: str, *_: object) -> None:
    saved = SavedModel.from_state(_take(state, prefix))
    tensors = model.tensors_to_load(saved)
    take_fitted_parts(model.vqa, saved)
    state.update({prefix + key: value for key, value in tensors.items()})


def _take(state: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Remove the entries under `prefix`, and return them without it."""
    return {key.removeprefix(prefix): state.pop(key) for key in list(state) if key.startswith(prefix)}


def _began_with(groups: list[dict[str, Any]], config: DictConfig) -> bool:
    """Whether the run's checkpoint has an optimizer with groups of these sizes."""
    checkpoint = checkpoint_to_load(config)
    stored = load_torch(checkpoint).get("optimizer", {}).get("param_groups", []) if checkpoint else []
    return [len(group["params"]) for group in stored] == [len(group["params"]) for group in groups]


def _require_same_answers(in_run: Sequence[str], in_checkpoint: Sequence[str]) -> None:
    if list(in_checkpoint) != list(in_run):
        differing = sorted(set(in_run) ^ set(in_checkpoint))
        how = f"Only one of them has {join_names(differing)}." if differing else "Their order differs."
        raise UserError(f"The checkpoint's {len(in_checkpoint)} answers are not this run's {len(in_run)}. {how}")


def _warn_of_other_detector(model: VqaModel, dataset: str) -> None:
    pretrained_on = model.backbone.detector
    given = model.pipeline.info.regions.detector
    if pretrained_on not in (None, given):
        notice(
            f"Warning: the weights were pre-trained on features of the detector '{pretrained_on}', but these "
            f"are of '{given}'. Their width fits, but expect less accuracy. If one detector made both, "
            f"set `detector: {pretrained_on}` in dataset_config.{dataset}."
        )


def _warn_of_seen_photos(model: VqaModel, config: DictConfig) -> None:
    saw_photos = model.backbone.saw_benchmark_photos or model.backbone.detector
    if not (saw_photos and config.datasets in ON_PRETRAINING_PHOTOS):
        return
    plan = registry.get_builder_class(config.datasets).options(config).plan
    scored = [role for role, is_needed in splits_in_use(config.run_type).items() if is_needed and role != "train"]
    seen = [split for role in scored for split in plan.splits_of(role) if split.startswith(("train", "val"))]
    if seen:
        notice(
            f"Note that the published weights of this backbone were pre-trained on Visual Genome and COCO, which hold "
            f"the photos of {seen[0]}. A score on those may be too high."
        )
