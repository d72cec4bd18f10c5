"""Answering from a caller's choices, in place of a model's own answer list."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import isnan
from numbers import Number
from typing import cast

from mmf_dpt import limits
from mmf_dpt.data.questions.matching import answer_key
from mmf_dpt.dpt.decoder_scorer import DecoderScorer
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.model.confidence import Confidence
from mmf_dpt.model.module import VqaModel

# Choices as a list or as "a|b|c"; or for each question those, or None.
GivenChoices = str | Iterable[object] | None


def split_choices(typed: str | None) -> list[str] | None:
    """From a,b,c, or from a|b|c for choices that hold commas."""
    return None if typed is None else typed.split("|" if "|" in typed else ",")


def clean_choices(choices: str | Iterable[object]) -> list[str]:
    """The distinct choices, without spaces around them."""
    given = choices.split("|") if isinstance(choices, str) else list(choices)
    if not all(isinstance(choice, str | Number) for choice in given):
        raise UserError(f"A choice is a text, unlike some of {str(given)[:60]}.")
    answers = list(dict.fromkeys(filter(None, (str(choice).strip() for choice in given))))
    if len(answers) < 2:
        raise UserError("The model needs a list of two or more choices, such as --choices red,green,blue.")
    limits.require_within(limits.ANSWER_CHARACTERS, max(map(len, answers)), "characters", "A choice")
    return answers


def choices_for_each(given: GivenChoices, questions: int, is_list: bool) -> list[list[str]]:
    """Each question's choices. Of a list of questions, each has its own if those are not all single choices."""
    if given is None:
        return [[]] * questions
    items = given if isinstance(given, str) else list(given)
    is_for_each = any(_is_missing(item) or not isinstance(item, str | Number) or "|" in str(item) for item in items)
    if isinstance(items, str) or not (is_list and is_for_each):
        choices = clean_choices(items) if len(items) else []
        limits.require_within(limits.CHOICES, len(choices), "choices", "A question")
        return [choices] * questions
    if len(items) != questions:
        raise UserError(f"There are {len(items)} lists of choices for {questions} questions.")
    return [[] if _is_missing(item) else choices_for_each(cast(GivenChoices, item), 1, False)[0] for item in items]


def _is_missing(value: object) -> bool:
    """An empty cell, as pandas has it too."""
    return value is None or (isinstance(value, str) and not value) or (isinstance(value, float) and isnan(value))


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
