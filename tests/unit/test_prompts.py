import pytest
import tokenizers
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import PreTrainedTokenizerFast

from mmf_dpt.backbones.processor import RegionProcessor
from mmf_dpt.backbones.prompts import PromptBuilder, batch_prompts
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.dpt.answers import AnswerTokens, answer_means, fill_blanks
from mmf_dpt.errors import UserError
from tests.support.tiny import VOCABULARY


@pytest.fixture(scope="module")
def tokenizer(bert):
    return Tokenizer.from_pretrained(str(bert), 24)


def spelled(ids):
    return " ".join(VOCABULARY[token] for token in ids)


def filled(tokenizer, prompts, rows, answers):
    fillers = AnswerTokens.of(RegionProcessor(tokenizer), answers)
    return fill_blanks(batch_prompts(prompts), torch.tensor(rows), fillers)


def test_equation_1(tokenizer):
    [prompt] = PromptBuilder(tokenizer, 1).declared(["What color is the cubes?"], ["the cubes is [MASK]."])
    assert spelled(prompt["ids"]) == "[CLS] what color is the cube ##s ? answer : the cube ##s is [MASK] . [SEP]"
    assert prompt["blank"] == 14
    assert prompt["word_index"] == [-1, 0, 1, 2, 3, 4, 4, 4] + [-1] * 9


def test_the_baseline_has_no_prompt(tokenizer):
    [prompt] = PromptBuilder(tokenizer, 1).plain(["Is it red?"])
    assert spelled(prompt["ids"]) == "[CLS] is it red ? [SEP]"


def test_equations_5_and_6(tokenizer):
    prompts = PromptBuilder(tokenizer, 3).declared(["What is it?", "Is it?"], ["it is a [MASK].", "[MASK]"])
    texts = filled(tokenizer, prompts, [0, 0, 1], ["fire trucks", "ball", "yes"])
    assert [spelled(ids[mask]) for ids, mask in zip(texts.ids, texts.mask, strict=True)] == [
        "[CLS] what is it ? answer : it is a fire truck ##s . [SEP]",
        "[CLS] what is it ? answer : it is a ball . [SEP]",
        "[CLS] is it ? answer : yes [SEP]",
    ]
    assert spelled(texts.ids.gather(1, texts.output_positions).flatten()) == "fire ball yes"
    assert texts.image_index.tolist() == [0, 0, 1]
    assert texts.word_index[2].tolist() == [-1, 0, 1, 1] + [-1] * 11


def test_one_long_answer_pads_no_others_word_vectors(tokenizer):
    table = torch.randn(tokenizer.size, 64)
    with torch.profiler.profile(profile_memory=True) as profile:
        means = answer_means(table, RegionProcessor(tokenizer), ["red"] * 200 + ["big cube " * 10])
    assert max(event.cpu_memory_usage for event in profile.events()) < 2 * means.nbytes
    torch.testing.assert_close(means[-1], table[[VOCABULARY.index("big"), VOCABULARY.index("cube")]].mean(0))


def test_special_tokens_in_a_question_are_text(tokenizer):
    [prompt] = PromptBuilder(tokenizer, 1).declared(["is [MASK] [SEP]"], ["[MASK]"])
    assert spelled(prompt["ids"]) == "[CLS] is [ mask ] [ sep ] answer : [MASK] [SEP]"


@given(*[st.integers(0, 40)] * 3, st.integers(1, 12))
def test_truncation_keeps_the_mask_and_the_answer(tokenizer, question, before, after, answer):
    declaration = "red " * before + "[MASK]" + " green" * after
    prompts = PromptBuilder(tokenizer, answer).declared(["what " * question], [declaration])
    assert prompts[0]["ids"][prompts[0]["blank"]] == tokenizer.mask_id
    texts = filled(tokenizer, prompts, [0], ["ball " * answer])
    text = spelled(texts.ids[texts.mask]).split()
    assert len(text) == min(24, 4 + question + before + after + answer)
    assert (text[0], text.count("ball"), text[texts.output_positions.item()], text[-1]) == (
        "[CLS]",
        answer,
        "ball",
        "[SEP]",
    )


def test_an_answer_that_cannot_fit_is_refused(tokenizer):
    with pytest.raises(UserError, match="An answer of 20 tokens"):
        PromptBuilder(tokenizer, 20)


@pytest.mark.parametrize("declaration", ["it is red.", "[MASK] is [MASK]"])
def test_a_declaration_needs_one_mask(tokenizer, declaration):
    with pytest.raises(UserError, match="exactly one"):
        PromptBuilder(tokenizer, 1).declared(["what"], [declaration])


def test_a_bpe_tokenizer_gets_the_spaces_between_words_and_before_the_answer():
    text = "What color are the gloves? Answer: the gloves are dark red today."
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    special = {"cls_token": "<s>", "sep_token": "</s>", "mask_token": "<mask>", "unk_token": "<unk>"}
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=list(special.values()), show_progress=False)
    backend.train_from_iterator([text], trainer)
    tokenizer = Tokenizer(PreTrainedTokenizerFast(tokenizer_object=backend, **special), 40)
    prompts = PromptBuilder(tokenizer, 2).declared(["What color are the gloves?"], ["the gloves are [MASK] today."])
    assert filled(tokenizer, prompts, [0], ["dark red"]).ids[0, 1:-1].tolist() == backend.encode(text).ids
