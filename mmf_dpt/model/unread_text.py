"""What a backbone cannot read of a split's text, counted: tokens that it does not know, and prompts that it cuts."""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow.compute as pc

from mmf_dpt.data.questions.matching import answer_key
from mmf_dpt.errors import join_names
from mmf_dpt.files.tables import MappedTable
from mmf_dpt.model.pipeline import InputPipeline

# Above this share of unknown tokens, the text is taken to be in another language than the vocabulary.
FOREIGN_SHARE = 0.05
ADVICE = " For other languages, take a multilingual encoder, such as google-bert/bert-base-multilingual-cased."


def unread_in_prompts(pipeline: InputPipeline, prompts: MappedTable, name: str) -> Iterator[str]:
    """A notice for each kind of loss in the `prompts` of the split `name`."""
    tokenizer = pipeline.processor.tokenizer
    reserved = pipeline.answer_length - 1 if pipeline.prompt_encoder.form else 0
    full = tokens = unknown = 0
    for chunk in prompts.arrow.to_batches():
        lengths = pc.list_value_length(chunk["ids"]).to_numpy()
        in_question = chunk["word_index"].flatten().to_numpy() >= 0
        ids = chunk["ids"].flatten().to_numpy()
        counted = ids[in_question] if in_question.any() else ids
        full += int((lengths + reserved >= tokenizer.max_length).sum())
        tokens += len(counted)
        unknown += int((counted == tokenizer.unk_id).sum())
    if full:
        yield (
            f"{full:,} of the {len(prompts):,} prompts of {name} reach the backbone's limit of "
            f"{tokenizer.max_length} tokens. What goes beyond it is cut."
        )
    if unknown:
        advice = ADVICE if unknown > FOREIGN_SHARE * tokens else ""
        yield f"{unknown:,} tokens ({unknown / tokens:.1%}) of the questions of {name} are [UNK].{advice}"


def unread_in_answers(pipeline: InputPipeline) -> Iterator[str]:
    """A notice if any listed answer has an unknown token, and one if several have the same tokens."""
    answers = pipeline.info.answers
    encodings = pipeline.processor.tokenizer.encode([f" {answer}" for answer in answers])
    unknown = sum(pipeline.processor.tokenizer.unk_id in encoding.ids for encoding in encodings)
    if unknown:
        advice = ADVICE if unknown > FOREIGN_SHARE * len(answers) else ""
        yield f"{unknown:,} of the {len(answers):,} answers have a token that is [UNK].{advice}"
    by_tokens = defaultdict(list)
    for answer, encoding in zip(answers, encodings, strict=True):
        by_tokens[tuple(encoding.ids)].append(answer)
    if twins := [" = ".join(alike) for alike in by_tokens.values() if len(set(map(answer_key, alike))) > 1]:
        names = join_names(twins)
        yield f"A decoder or verification cannot tell these answers apart, which have the same tokens: {names}.{ADVICE}"
