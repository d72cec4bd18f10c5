"""Building a model from its options, for training and for answering alike."""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from os import PathLike
from typing import Any

from mmf_dpt.backbones.interface import Backbone
from mmf_dpt.backbones.prompts import DYNAMIC_TOKENS
from mmf_dpt.backbones.registry import parse_backbone
from mmf_dpt.dpt.combiner import Combiner
from mmf_dpt.dpt.decoder_scorer import DecoderScorer
from mmf_dpt.dpt.heads import HEADS, Head, HeadInputs
from mmf_dpt.dpt.memory import Memory
from mmf_dpt.dpt.model import Dpt
from mmf_dpt.dpt.scorer import HeadScorer, Scorer
from mmf_dpt.errors import UserError, join_names, require_choice
from mmf_dpt.gap.grounder import Grounder
from mmf_dpt.gap.model import Gap
from mmf_dpt.gap.rubi import Rubi
from mmf_dpt.model.dataset_info import TAG_FORMS, DatasetInfo, RegionSpec
from mmf_dpt.model.module import VqaModel
from mmf_dpt.model.options import WEIGHT, ModelOptions, options_over_defaults
from mmf_dpt.model.pipeline import InputPipeline
from mmf_dpt.model.saved_grounder import SavedGrounder, is_grounder_config
from mmf_dpt.options import require_range
from mmf_dpt.registry import type_of


def build_model(
    answers: Sequence[str],
    options: Mapping[str, Any] | None = None,
    *,
    feature_size: int = 0,
    detector: str | None = None,
    max_regions: int | None = None,
    tags: str = "described",
    grounder: Grounder | str | PathLike[str] | None = None,
) -> VqaModel:
    """An untrained model that chooses from `answers`. `options` are those of `model_config.dpt`, over its defaults.

    A backbone that reads regions needs their `feature_size`; with a `detector`, it refuses any other's.
    `max_regions` and `tags` are as in a dataset's options. A `grounder`, or the run folder of one, turns GAP on.
    """
    _check_answers(answers)
    require_choice("tags", tags, TAG_FORMS)
    require_range("max_regions", max_regions, 0)
    changes = dict(options or {})
    if grounder is not None:
        changes["gap"] = {"prior": "grounder", **changes.get("gap", {})}
    parsed = options_over_defaults(changes)
    if parsed.init_from:
        raise UserError("init_from is for mmf_run. In a loop of your own, train on the model that `load_model` gives.")
    if parsed.is_fitted:
        raise UserError("combiner: fitted is for mmf_run, which holds questions out to fit it on.")
    if parsed.needs_photos:
        feature_size, detector = 0, None
    elif feature_size < 1:
        raise UserError(f"The backbone {parsed.backbone['type']} reads regions. Give their feature_size.")
    regions = RegionSpec(feature_size, detector, max_regions, tags)
    saved_grounder = _saved_grounder(grounder or parsed.gap.grounder) if parsed.uses_grounder else None
    return assemble(InputPipeline(parsed, DatasetInfo(list(answers), regions, saved_grounder)))


def _check_answers(answers: Sequence[str]) -> None:
    if isinstance(answers, str) or not answers or not all(isinstance(answer, str) for answer in answers):
        raise UserError("answers must be a list of one or more texts.")
    if repeated := [answer for answer, count in Counter(answers).items() if count > 1]:
        raise UserError(f"These answers are listed more than once: {join_names(repeated)}.")


def _saved_grounder(grounder: Grounder | str | PathLike[str]) -> SavedGrounder:
    if isinstance(grounder, Grounder):
        return SavedGrounder.of(deepcopy(grounder).cpu())
    if is_grounder_config(str(grounder)):
        raise UserError("GAP needs a trained grounder. Train one from `build_grounder`, and pass it as `grounder`.")
    return SavedGrounder.read(str(grounder))


def assemble(pipeline: InputPipeline, backbone: Backbone | None = None) -> VqaModel:
    """The untrained model that `pipeline` feeds. Its `backbone` is loaded here, unless one is given."""
    options = pipeline.options
    answers = pipeline.info.answers
    if backbone is None:
        backbone = load_pretrained_backbone(pipeline)
    if pipeline.prompt_encoder.form == "dynamic":
        backbone.add_tokens(DYNAMIC_TOKENS)
    dpt = Dpt(
        backbone,
        _build_scorer(options, backbone, answers),
        answers,
        Combiner({name: section[WEIGHT] for name, section in options.scores.items()}),
        candidates=options.candidates,
        training_candidates=options.training_candidates,
        candidate_floor=options.candidate_floor,
        calibration=options.calibration,
        memory=Memory(options.memory) if options.memory else None,
    )
    gap = None if options.gap.prior == "none" else Gap(backbone, options.gap.form, options.gap.gate, options.gap.steps)
    rubi = Rubi(backbone.hidden_size, len(answers)) if options.rubi else None
    scores = {name: options.parts[f"scores.{name}"].build() for name in options.scores}
    return VqaModel(pipeline, dpt, scores, gap, rubi).train()


def load_pretrained_backbone(pipeline: InputPipeline) -> Backbone:
    """The backbone that the pipeline's options name, on its processor."""
    backbone_class, options = parse_backbone(pipeline.options.backbone)
    return backbone_class.load(options, pipeline.processor, pipeline.info.regions.feature_size)


def _build_scorer(options: ModelOptions, backbone: Backbone, answers: Sequence[str]) -> Scorer:
    if backbone.answer_decoder is None:
        if options.writes:
            raise UserError(f"answer_from: {options.answer_from} needs a backbone with a decoder. Set it to list.")
        mlm_head = _build_mlm_head(options, backbone, answers)
        return HeadScorer(mlm_head, _build_itm_head(options, backbone), options.uses_mask)
    needs_head = {
        "mlm_head": type_of(options.mlm_head) != "dpt_mlm",
        "calibration": options.calibration,
        "rubi": options.rubi,
    }
    if names := [name for name, is_set in needs_head.items() if is_set]:
        raise UserError(f"{names[0]} needs an MLM head, but p1 comes from a decoder. Set backbone.decoder to false.")
    return DecoderScorer(
        backbone,
        answers,
        _build_itm_head(options, backbone),
        uses_mask=options.uses_mask and backbone.reads_blank,
        candidates=options.candidates,
        answer_from=options.answer_from,
    )


def _build_mlm_head(options: ModelOptions, backbone: Backbone, answers: Sequence[str]) -> Head:
    inputs: HeadInputs = ["pooled"]
    if options.uses_mask:
        inputs = ["pooled", "blank"] if options.with_cls else ["blank"]
    head_class, head_options = HEADS.parse(options.mlm_head, "mlm_head")
    return head_class(backbone, answers, inputs, options.head_dropout, **head_options)


def _build_itm_head(options: ModelOptions, backbone: Backbone) -> Head | None:
    if not options.reranks:
        return None
    head_class, head_options = HEADS.parse(options.itm_head, "itm_head")
    return head_class(backbone, options.head_dropout, **head_options)
