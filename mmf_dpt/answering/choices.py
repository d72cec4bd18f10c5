"""Answering from a caller's choices, in place of a model's own answer list."""

from collections.abc import Sequence
from dataclasses import replace

from mmf_dpt.data.questions.matching import answer_key
from mmf_dpt.dpt.decoder_scorer import DecoderScorer
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.model.confidence import Confidence
from mmf_dpt.model.module import VqaModel


def clean_choices(choices: Sequence[str]) -> list[str]:
    """The distinct choices, without spaces around them."""
    answers = list(dict.fromkeys(choice.strip() for choice in choices if choice.strip()))
    if isinstance(choices, str) or len(answers) < 2:
        raise UserError("The model needs a list of two or more choices, such as --choices red,green,blue.")
    return answers


def limit_to_choices(model: VqaModel, choices: Sequence[str]) -> None:
    """Make a trained `model` pick one of `choices`. Without a decoder it knows only the answers that it lists."""
    answers = clean_choices(choices)
    model.confidence = Confidence()  # It was calibrated among other answers.
    scorer = model.dpt.scorer
    if isinstance(scorer, DecoderScorer):
        if model.dpt.memory:
            label_of = {answer_key(answer): label for label, answer in enumerate(model.answers)}
            model.dpt.memory.keep([label_of.get(answer_key(answer)) for answer in answers])
        pipeline = model.pipeline
        pipeline.options = replace(pipeline.options, answer_from="list")
        pipeline.info = replace(pipeline.info, answers=answers)
        pipeline.names = replace(pipeline.names, listed=answers)
        pipeline.answer_length = pipeline.prompt_encoder.answer_length(answers)
        scorer.limit_to(model.backbone, answers)
        model.dpt.set_answers(answers)
        return
    listed = {answer_key(answer) for answer in model.answers}
    if unknown := [answer for answer in answers if answer_key(answer) not in listed]:
        raise UserError(
            f"The model knows only the {len(listed):,} answers that it lists, and not {join_names(unknown)}."
        )
    chosen = {answer_key(answer) for answer in answers}
    model.dpt.exclude([answer_key(answer) not in chosen for answer in model.answers])
    model.pipeline.names = replace(model.pipeline.names, in_table=answers)
