"""The grounder, its priors and its scores."""

import json
import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from transformers import BertModel

from mmf_dpt.data.datasets.gqa import Gqa
from mmf_dpt.data.datasets.scene_graphs import read_objects
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.errors import UserError
from mmf_dpt.extend import Question
from mmf_dpt.gap.batching import batch_phrases
from mmf_dpt.gap.grounder import Grounder, GrounderBatch, GrounderOptions
from mmf_dpt.gap.phrases import commonest_words
from mmf_dpt.gap.priors import GrounderPrior
from mmf_dpt.scoring.grounding import Query, attention_hit_rate, queries, recall
from mmf_dpt.scoring.scores import Unavailable
from tests.support.tiny import FEATURE_SIZE, random_regions

QUESTIONS = ["What color is the cubes on the big table?", "Is it?", "Is there a ball?"]
VOCABULARY = ["ball", "cubes", "table"]
IMAGES = [random_regions(count, seed=count) for count in (2, 3, 5)]


@pytest.fixture(scope="module")
def grounder(bert):
    torch.manual_seed(0)
    return Grounder.load(GrounderOptions(str(bert), None, 8, 0.1, 0.0), FEATURE_SIZE, VOCABULARY).eval()


def test_a_words_vector_is_berts_within_its_phrase(grounder, bert):
    phrases = batch_phrases(grounder.tokenizer, ["big cubes"], whole=True)
    states = BertModel.from_pretrained(bert).eval()(phrases.ids).last_hidden_state[0]
    assert_close(
        grounder.encode_words(phrases).vectors, torch.stack([states[1], states[2] + states[3]]), atol=1e-5, rtol=0
    )


def test_a_prior_is_a_distribution_on_the_naming_words_and_the_real_regions(grounder):
    asked = [Question(text, image.first(4)) for text, image in zip(QUESTIONS, IMAGES, strict=True)]
    first, without_phrase, third = (prior.weights for prior in GrounderPrior(grounder)(asked))
    assert (first.shape, without_phrase.shape, third.shape) == ((9, 2), (2, 3), (4, 4))
    assert (first.sum(), without_phrase.sum(), third[3].sum()) == pytest.approx((1, 0, 1))
    assert first.any(1).nonzero()[0].tolist() == [0, 1, 4, 7, 8]
    assert first[:2].sum() == pytest.approx(1 / 4)  # "what color" is one of four phrases.
    assert_close(GrounderPrior(grounder)(asked[:1])[0].weights, first)


def test_a_word_counts_on_a_region_against_the_vocabulary(grounder):
    vectors = F.layer_norm(
        grounder.encode_words(batch_phrases(grounder.tokenizer, VOCABULARY, True)).vectors, [grounder.centre.numel()]
    )
    regions = grounder.regions(F.layer_norm(torch.from_numpy(IMAGES[2].features).float(), [FEATURE_SIZE]))
    odds = (F.cosine_similarity((vectors - vectors.mean(0))[:, None], regions, dim=-1) / 0.1).exp()
    expected = odds[0] / (1 + odds.sum(0))
    prior = grounder.ground(GrounderBatch.of(grounder.tokenizer, ["ball"], IMAGES, [2], whole=True), 1)
    assert_close(prior[0, 0], expected / expected.sum())


def test_the_vocabulary_is_the_commonest_words_that_name_something():
    asked = ["Is the dog near a cat on the bed?", "Is there a dog?", "Is the zebra eating?"]
    assert commonest_words(asked, 3) == ["dog", "bed", "cat"]


def test_the_loss_is_infonce_over_images(grounder):
    batch = GrounderBatch.of(grounder.tokenizer, ["a ball"], IMAGES, [1])
    word = grounder.embed_words(grounder.encode_words(batch.phrases).vectors)[0]
    sums = [(grounder.embed_regions(torch.from_numpy(i.features)) @ word).exp().sum() for i in IMAGES]
    assert_close(grounder(batch), -(sums[1] / sum(sums)).log())


def test_a_batch_without_phrases_gives_no_loss(grounder):
    loss = grounder(GrounderBatch.of(grounder.tokenizer, ["?"], IMAGES, [0]))
    assert (loss.item(), loss.requires_grad) == (0, True)


def test_a_query_needs_a_region_with_half_its_union():
    boxes = np.array([[0, 0, 10, 10], [0, 0, 20, 10], [0, 0, 21, 10], [0, 0, 0, 0]], np.float32)
    objects = {"cat": np.array([[0, 0, 10, 10]]) / 64, "dog": np.array([[50, 50, 60, 60], [0, 0, 0, 0]]) / 64}
    assert list(queries(Regions("a", boxes, boxes, 64, 64), objects, 9)) == [Query("a", "cat", frozenset({0, 1}))]


def test_recall_counts_the_best_so_many():
    asked = [Query("a", "cat", frozenset({place})) for place in (0, 4, 5, 10)]
    assert recall(asked, [list(range(10))] * 4).metrics == {"recall@1": 25, "recall@5": 50, "recall@10": 75}


def test_attention_counts_on_objects_that_the_question_names():
    graphs = {"a": {"man": np.array([[0, 0, 0.5, 1]]), "traffic lights": np.array([[0.5, 0, 1, 1]])}}
    asked = ["Are the men tall?", "Is the man's hat red?", "Is the traffic light on?", "Is the woman tall?"]
    questions, foci = [{"image_id": "a", "question": text} for text in asked], np.array([[0.2, 0, 0.6, 0.1]] * 4)
    assert math.isclose(attention_hit_rate(questions, foci, graphs), 200 / 3)
    assert isinstance(attention_hit_rate(questions, foci, {}), Unavailable)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ({"width": 0, "height": 5, "objects": {}}, "image a has the size 0 x 5"),
        ({"width": 5, "height": 5, "objects": []}, "needs an object as its 'objects'"),
        ({"width": 5, "height": 5, "objects": {"7": {"name": "cat"}}}, "image a, object 7 needs .* 'x'"),
    ],
)
def test_a_bad_scene_graph_is_named(tmp_path, graph, message):
    (tmp_path / "graphs.json").write_text(json.dumps({"a": graph}))
    with pytest.raises(UserError, match=message):
        read_objects([tmp_path / "graphs.json"], {"a"})


def test_the_slice_has_its_688_queries(shared):
    source = Gqa(shared / "gqa")
    store, images = source.regions(), set(source.questions(["val"]).arrow["image_id"].to_pylist())
    graphs = read_objects(source.scene_graph_files(["val"]), images)
    assert sum(len(list(queries(store.read([image])[0], own, 100))) for image, own in graphs.items()) == 688
