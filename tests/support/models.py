"""Tiny models on the tiny GQA, through the public API: no MMF and no launcher."""

import shutil
from dataclasses import replace

import torch
from torch.testing import assert_close

from mmf_dpt import Example, build_grounder, build_model, grounder_batch, load_model, save_model
from mmf_dpt.data.datasets.gqa import Gqa
from mmf_dpt.dpt.combiner import Combiner
from mmf_dpt.dpt.rerank import verify, verify_contenders, worth_verifying
from mmf_dpt.dpt.scores import Candidates, Scored
from tests.support import tiny

ANSWERS = ["yes", "no", *tiny.COLOURS, *tiny.THINGS]
PAPERS = Combiner()
METHODS = {"plain": (False, False), "dpt": (True, False), "gap": (False, True), "both": (True, True)}


def gqa_examples(gqa, split, photos=False):
    """With `photos`, the regions are only for the grounder."""
    source = Gqa(gqa)
    rows = source.questions([split]).arrow.to_pylist()
    image_ids = list(dict.fromkeys(row["image_id"] for row in rows))
    regions = dict(zip(image_ids, source.regions().read(image_ids), strict=True))
    examples = []
    for row in rows:
        own = regions[row["image_id"]]
        image = gqa / f"images/{row['image_id']}.jpg" if photos else own
        examples.append(Example(image, row["question"], row["answer"], own if photos else None))
    return examples


def train_grounder(bert, examples):
    torch.manual_seed(0)
    grounder = build_grounder(examples, {"weights": str(bert), "layers": 1, "feature_dropout": 0.0})
    optimizer = torch.optim.Adam(grounder.parameters(), lr=0.02)
    batch = grounder_batch(grounder, examples)
    for _ in range(10):
        optimizer.zero_grad()
        grounder(batch).backward()
        optimizer.step()
    return grounder


def tiny_model(weights, kind="vinvl", grounder=None, backbone=None, **options):
    section = {**tiny.backbone_section(weights, kind), **(backbone or {})}
    options = {"candidates": 2, "head_dropout": 0.0, "backbone": section, **options}
    torch.manual_seed(0)
    return build_model(ANSWERS, options, feature_size=tiny.FEATURE_SIZE, grounder=grounder)


def step(model, batch, optimizer):
    optimizer.zero_grad()
    sum(model(batch).values()).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()


def scores(model, batch):
    """p1 + p2 of every answer."""
    return model.infer(batch, model.refiner(batch)).scores


def assert_exports_whole(model, examples, source, tmp_path):
    """An export of its export gives its scores, once the pretrained `source` and the first export are gone."""
    expected = scores(model, model.batch(examples))
    save_model(model, tmp_path / "export")
    shutil.rmtree(source)
    save_model(load_model(tmp_path / "export"), tmp_path / "again")
    shutil.rmtree(tmp_path / "export")
    again = load_model(tmp_path / "again")
    assert_close(scores(again, again.batch(examples)), expected, atol=1e-6, rtol=0)


def accuracy(model, batch):
    """In percent."""
    return 100 * batch.targets.gather(1, scores(model, batch).argmax(1, keepdim=True)).mean().item()


def candidates_of(mlm_logits, labels, **log_odds):
    """`labels` with their p1, and with other scores by their `log_odds`."""
    mask = torch.ones_like(labels, dtype=torch.bool)
    scores = {"p1": Scored.of_probabilities(mlm_logits.float().softmax(1).gather(1, labels), mask)}
    return Candidates(labels, mask, scores | {name: Scored.of_log_odds(each, mask) for name, each in log_odds.items()})


def reranked(candidates, match, floor=0.0, prune=False, combiner=PAPERS):
    """The answers, after p2 by `match`."""
    mask = worth_verifying(candidates, floor)
    if prune:
        p2 = verify_contenders(candidates.labels, mask, match, combiner.totals(candidates))
    else:
        p2 = verify(candidates.labels, mask, match)
    return combiner.choose(replace(candidates, scores={**candidates.scores, "p2": p2})).tolist()


def p2_log_odds(output):
    return output.candidates.scores["p2"].log_odds
