"""The grounder, its priors and its scores."""

import json
import math
import shutil

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from transformers import BertModel

from mmf_dpt.backbones.batching import ImageBatcher
from mmf_dpt.data.datasets.gqa import Gqa
from mmf_dpt.data.datasets.scene_graphs import read_objects
from mmf_dpt.data.images.regions import Regions
from mmf_dpt.errors import UserError
from mmf_dpt.gap.batching import batch_phrases
from mmf_dpt.gap.grounder import Grounder, GrounderOptions
from mmf_dpt.gap.phrases import commonest_words
from mmf_dpt.gap.priors import ground_questions
from mmf_dpt.scoring.grounding import Query, attention_hits, queries, recall
from mmf_dpt.scoring.scores import Unavailable
from tests.support.runs import Saved, command
from tests.support.tiny import FEATURE_SIZE, random_regions

QUESTIONS = ["What color is the cubes on the big table?", "Is it?", "Is there a ball?"]
VOCABULARY = ["ball", "cubes", "table"]
IMAGES = [random_regions(count, seed=count) for count in (2, 3, 5)]


@pytest.fixture(scope="module")
def grounder(bert):
    torch.manual_seed(0)
    return Grounder(GrounderOptions(str(bert), None, 8, 0.1, 0.0), FEATURE_SIZE, VOCABULARY).eval()


def test_a_words_vector_is_berts_within_its_phrase(grounder, bert):
    phrases = batch_phrases(grounder.tokenizer, ["big cubes"], whole=True)
    states = BertModel.from_pretrained(bert).eval()(phrases.ids).last_hidden_state[0]
    assert_close(grounder.read(phrases).vectors, torch.stack([states[1], states[2] + states[3]]), atol=1e-5, rtol=0)


def test_a_prior_is_a_distribution_on_the_naming_words_and_the_real_regions(grounder):
    first, without_phrase, third = ground_questions(grounder, QUESTIONS, IMAGES, 4)
    assert (first.shape, without_phrase.shape, third.shape) == ((9, 2), (2, 3), (4, 4))
    assert (first.sum(), without_phrase.sum(), third[3].sum()) == pytest.approx((1, 0, 1))
    assert first.any(1).nonzero()[0].tolist() == [0, 1, 4, 7, 8]
    assert first[:2].sum() == pytest.approx(1 / 4)  # "what color" is one of four phrases.
    assert_close(ground_questions(grounder, QUESTIONS[:1], IMAGES[:1], 4)[0], first)


def test_a_word_counts_on_a_region_against_the_vocabulary(grounder):
    vectors = F.layer_norm(
        grounder.read(batch_phrases(grounder.tokenizer, VOCABULARY, True)).vectors, [grounder.centre.numel()]
    )
    regions = grounder.regions(F.layer_norm(torch.from_numpy(IMAGES[2].features).float(), [FEATURE_SIZE]))
    odds = (F.cosine_similarity((vectors - vectors.mean(0))[:, None], regions, dim=-1) / 0.1).exp()
    expected = odds[0] / (1 + odds.sum(0))
    prior = grounder.ground(batch_phrases(grounder.tokenizer, ["ball"], True), ImageBatcher(None, None)(IMAGES[2:]), 1)
    assert_close(prior[0, 0], expected / expected.sum())


def test_the_vocabulary_is_the_commonest_words_that_name_something():
    asked = ["Is the dog near a cat on the bed?", "Is there a dog?", "Is the zebra eating?"]
    assert commonest_words(asked, 3) == ["dog", "bed", "cat"]


def test_the_loss_is_infonce_over_images(grounder):
    phrases, images = batch_phrases(grounder.tokenizer, ["a ball"]), ImageBatcher(None, None)(IMAGES)
    word = grounder.embed_words(grounder.read(phrases).vectors)[0]
    sums = [(grounder.embed_regions(torch.from_numpy(i.features)) @ word).exp().sum() for i in IMAGES]
    assert_close(grounder.loss(phrases, images, torch.tensor([1])), -(sums[1] / sum(sums)).log())


def test_a_batch_without_phrases_gives_no_loss(grounder):
    loss = grounder.loss(batch_phrases(grounder.tokenizer, ["?"]), ImageBatcher(None, None)(IMAGES), torch.tensor([0]))
    assert (loss.item(), loss.requires_grad) == (0, True)


def rewrite(root, change):
    path = root / "questions/train_balanced_questions.json"
    path.write_text(json.dumps({key: change(record) for key, record in json.loads(path.read_text()).items()}))


def test_other_questions_on_the_same_image_are_no_negatives(run, grounder_config, own_gqa):
    """With one image there are then none at all, and nothing to learn."""
    rewrite(own_gqa, lambda record: {**record, "imageId": "n0"})
    data = f"dataset_config.dpt_gqa.data_dir={own_gqa}"
    before, after = (run(data, f"training.max_updates={n}", config=grounder_config).weights for n in (0, 3))
    assert_close(before, after, atol=0, rtol=0)


def test_it_needs_no_answers_boxes_or_labels(run, grounder_config, own_gqa):
    rewrite(own_gqa, lambda record: {key: record[key] for key in ("imageId", "question")})
    for path in own_gqa.glob("features/*.npz"):
        features = np.load(path)["features"]
        np.savez(path, features=features, boxes=np.zeros((len(features), 4)), img_w=1, img_h=1)
    (own_gqa / "val_sceneGraphs.json").unlink()
    data = f"dataset_config.dpt_gqa.data_dir={own_gqa}"
    assert_close(run(data, "run_type=train", config=grounder_config).weights, run(config=grounder_config).weights)
    with pytest.raises(UserError, match=r"scored on scene graphs, and .* has none for val"):
        run(data, config=grounder_config)


def test_it_learns_which_region_a_word_names(run, grounder_config, own_gqa, bert, tmp_path):
    """Only the first region, where the scene graph has the thing, shows it."""
    model = BertModel.from_pretrained(bert)
    model.embeddings.word_embeddings.weight.data *= 10  # As in a real BERT, a word then outweighs its position.
    model.save_pretrained(shutil.copytree(bert, tmp_path / "bert"))
    for path in own_gqa.glob("features/*.npz"):
        image = dict(np.load(path))
        image["features"][1:] = np.eye(FEATURE_SIZE)[6:][: len(image["features"]) - 1]
        np.savez(path, **image)
    own = f"dataset_config.dpt_gqa.data_dir={own_gqa}", f"model_config.dpt_grounder.weights={tmp_path / 'bert'}"
    before, after = (run(*own, f"training.max_updates={n}", config=grounder_config) for n in (0, 60))
    assert before.metrics["recall@1"] < 100
    assert {key: after.metrics[key] for key in ("split", "queries", "recall@1")} == {
        "split": "val",
        "queries": 6,
        "recall@1": 100,
    }
    assert [sorted(entry["regions"]) for entry in after.predictions[:2]] == [[0, 1, 2, 3], [0, 1, 2, 3, 4]]


def test_processes_and_accumulation_do_not_change_it(run, grounder_config, tmp_path):
    options = ["training.max_updates=7", "optimizer.type=SGD", "optimizer.params.lr=0.1"]  # With a short batch.
    alone = run(*options, config=grounder_config)
    accumulated = run(*options, "training.batch_size=4", "training.update_frequency=4", config=grounder_config)
    launcher = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--no-python", "mmf_run"]
    result = command("torchrun", *launcher, f"config={grounder_config}", f"env.save_dir={tmp_path}", *options)
    assert result.returncode == 0, result.stderr
    for other in (accumulated, Saved(tmp_path)):
        assert_close(other.weights, alone.weights, atol=1e-5, rtol=0)
        assert (other.metrics, other.predictions) == (alone.metrics, alone.predictions)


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
    assert math.isclose(attention_hits(questions, foci, graphs), 200 / 3)
    assert isinstance(attention_hits(questions, foci, {}), Unavailable)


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
