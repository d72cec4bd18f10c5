"""Each shortcut of a run gives what the plain way does. How much it saves is in benchmarks/."""

import pytest
from mmf.common.registry import registry
from mmf.modules.metrics import BaseMetric

from benchmarks.meters import counting
from benchmarks.patterns import answer_split, deciding_like
from benchmarks.plain import PlainDpt
from benchmarks.vinvl import training_errors
from mmf_dpt.dpt.model import TEXTS_IN_A_PASS
from mmf_dpt.launch.job import configure, load_trainer


def test_a_run_prunes_only_where_it_wants_nothing_but_answers(run, trained, outputs, monkeypatch):
    class TopScore(BaseMetric):
        def __init__(self):
            super().__init__("top_score")

        def calculate(self, batch, output):
            return output["scores"].max()

    def skips(*options):
        """The roles in which a candidate was skipped."""
        outputs.clear()
        saved = run(f"checkpoint.resume_file={trained.folder / 'dpt_final.pth'}", "optimizer.params.lr=0", *options)
        assert saved.predictions == trained.predictions
        return {batch.dataset_type for batch, output in outputs if not output["is_verified"].all()}

    monkeypatch.setitem(registry.mapping["metric_name_mapping"], "top_score", TopScore)
    monkeypatch.setattr("mmf_dpt.plugins.datasets.dataset.FEWEST_QUESTIONS", 1000)  # Calibrating wants answers too.
    assert skips("training.max_updates=1", "dataset_config.dpt_gqa.held_out=0.25") == {"test"}
    assert skips("run_type=test", "evaluation.prune=false") == set()
    assert skips("run_type=test", "evaluation.metrics=[top_score]") == set()


@pytest.fixture
def load(config, tmp_path):
    return lambda *options: load_trainer(configure([f"config={config}", f"env.save_dir={tmp_path}", *options]))


def first_batch(trainer, count):
    with trainer.batches(trainer.datasets["test"], [list(range(count))]) as batches:
        return next(batches)


@pytest.mark.parametrize(("published", "questions"), [(True, 3), (False, 29)])
def test_the_loss_and_the_gradient_are_those_of_transformers_bert(load, monkeypatch, published, questions):
    """29 questions need several passes, each of which is redone for its gradient."""
    monkeypatch.setitem(TEXTS_IN_A_PASS, "cpu", 32)
    monkeypatch.setattr("benchmarks.plain.PUBLISHED_POSITIONS", (64, 9))
    trainer = load("run_type=test")
    errors = training_errors(trainer.model.dpt, PlainDpt(trainer.model.dpt, published), first_batch(trainer, questions))
    assert max(errors.values()) < 1e-5


def test_an_untrained_model_can_be_made_to_need_a_trained_ones_passes(load, trained):
    small = answer_split(
        load("run_type=test", f"checkpoint.resume_file={trained.folder / 'dpt_final.pth'}"), "fp32", True
    )
    trainer = load("run_type=test")
    inputs = first_batch(trainer, 29)["inputs"]
    with deciding_like(dpt := trainer.model.dpt, small, range(29)), counting(dpt.backbone.bert.encoder) as tally:
        output = dpt.eval()(inputs.prompts, inputs.images, prune=True)
    assert (output.answers.tolist(), tally.texts) == (small.answers.tolist(), small.passes.sum())
    assert tally.texts < 29 * 4


def test_scoring_takes_batches_of_its_own_size(run, trained, outputs):
    saved = run(
        "run_type=test", f"checkpoint.resume_file={trained.folder / 'dpt_final.pth'}", "evaluation.batch_size=20"
    )
    assert ([len(batch["row"]) for batch, _ in outputs], saved.predictions) == ([20, 9], trained.predictions)
