"""Training and scoring the grounder through the launcher."""

import json
import shutil

import numpy as np
import pytest
from torch.testing import assert_close
from transformers import BertModel

from mmf_dpt.errors import UserError
from tests.support.runs import Saved, torchrun_like
from tests.support.tiny import FEATURE_SIZE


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
    result = torchrun_like(2, f"config={grounder_config}", f"env.save_dir={tmp_path}", *options)
    assert result.returncode == 0, result.stderr
    for other in (accumulated, Saved(tmp_path)):
        assert_close(other.weights, alone.weights, atol=1e-5, rtol=0)
        assert (other.metrics, other.predictions) == (alone.metrics, alone.predictions)
