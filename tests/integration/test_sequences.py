"""Whatever is done to one folder, in any order, each figure in it is that of the weights and data that it names."""

import os
import random
import shutil
import signal
from collections import Counter
from contextlib import suppress

import pytest

from mmf_dpt import Answerer, UserError
from mmf_dpt.plugins.trainer.trainer import DptTrainer
from mmf_dpt.report.comparison import Answered
from tests.support.models import ANSWERS
from tests.support.own_data import read_table, with_distinct_photos, write_own_data, write_table
from tests.support.runs import Saved, mmf_dpt, run_here

ACTIONS = ("train", "stop", "resume", "predict", "edit", "export", "report", "predict_table", "train_on", "rename")
RESUME = "checkpoint.resume=true"


class User:
    """Acts on one run's folder and one table, and remembers only which test rows were last scored there."""

    def __init__(self, root, gqa, bert, extractor, rng):
        self.root, self.rng = root, rng
        self.data = with_distinct_photos(write_own_data(root / "data", gqa))
        self.extractor = extractor
        self.extract()
        self.save = root / "save"
        self.options = ["config=projects/dpt/custom.yaml", f"env.save_dir={self.save}", "training.precision=fp32"]
        self.options += [f"dataset_config.dpt_custom.data_dir={self.data}", "optimizer.params.lr=0.01"]
        self.options += [f"model_config.dpt.{option}" for option in (f"backbone.weights={bert}", "backbone.layers=1")]
        self.options += ["model_config.dpt.candidates=2", "training.num_workers=0"]
        self.updates = 3
        self.scored = None
        self.renames = 0

    def extract(self):
        mmf_dpt("extract", self.data / "images", self.data / "features", "--model", self.extractor, "--size", 32)

    def rows(self):
        return read_table(self.data / "questions.csv")

    def test_rows(self):
        return [row for row in self.rows() if row["split"] == "test"]

    def _run(self, *options):
        run_here([*self.options, f"training.max_updates={self.updates}", *options])
        self.scored = self.test_rows()

    def train(self):
        self._run(f"training.seed={self.rng.randrange(1, 1000)}")

    def resume(self):
        self.updates += 2
        self._run(RESUME)

    def stop(self):
        """Ctrl-C in a new run or in a longer one."""
        update = DptTrainer.update

        def interrupted(*arguments):
            os.kill(os.getpid(), signal.SIGINT)
            return update(*arguments)

        with pytest.MonkeyPatch.context() as patch, pytest.raises((SystemExit, KeyboardInterrupt)):
            patch.setattr(DptTrainer, "update", interrupted)
            self.rng.choice([self.train, self.resume])()

    def edit(self):
        """Reorder the rows, and change some answers of one split."""
        rows, split = self.rows(), self.rng.choice(["train", "test"])
        if self.rng.random() < 0.5:
            self.rng.shuffle(rows)
        for row in self.rng.sample([row for row in rows if row["split"] == split], 10):
            row["answer"] = self.rng.choice(ANSWERS)
        self.write(rows)

    def write(self, rows):
        write_table(self.data / "questions.csv", [row.values() for row in rows], rows[0])

    def rename(self):
        """Give some photos other names. The old files stay, as copies."""
        rows = self.rows()
        for image in self.rng.sample(sorted({row["image"] for row in rows}), 25):
            self.renames += 1
            copy = shutil.copy(self.data / "images" / image, self.data / f"images/renamed{self.renames}.jpg")
            rows = [row | {"image": copy.name} if row["image"] == image else row for row in rows]
        self.write(rows)
        self.extract()

    def train_on(self):
        """`init_from` the folder's model, with a photo that it trained on now in test. That one is not scored."""
        rows = self.rows()
        moved = self.rng.choice([row["image"] for row in rows if row["split"] == "train"])
        changed = [row | {"split": "test"} if row["image"] == moved else row for row in rows]
        table = write_table(self.root / "more.csv", [row.values() for row in changed], rows[0])
        options = [f"model_config.dpt.init_from={self.save}", f"env.save_dir={self.root / 'second'}"]
        options += [f"dataset_config.dpt_custom.table={table}", "training.max_updates=1"]
        run_here([*self.options, *options])
        self.check_results(Saved(self.root / "second"), self.root / "second", self.test_rows())

    def predict_table(self):
        """It replaces its earlier output only when it is told to."""
        output = self.root / "answers.csv"
        before = output.read_bytes() if output.exists() else None
        overwrite = self.rng.choice([[], ["--overwrite"]])
        try:
            mmf_dpt("predict", self.save, self.data / "questions.csv", "--output", output, *overwrite)
        except UserError:
            assert before == (output.read_bytes() if output.exists() else None)
            raise
        assert overwrite or before is None
        rows = read_table(output)
        assert [{name: row[name] for name in self.rows()[0]} for row in rows] == self.rows()
        photos = [self.data / "images" / row["image"] for row in rows]
        answers = Answerer.load(self.save)(photos, [row["question"] for row in rows])
        assert [row["prediction"] for row in rows] == [each.answer for each in answers]

    def predict(self):
        shutil.rmtree(self.root / "answers", ignore_errors=True)
        run_here([*self.options, RESUME, f"env.report_dir={self.root / 'answers'}"], predict=True)
        if (self.save / "dpt_final.pth").exists():
            self.check_results(Saved(self.root / "answers"), self.save, self.test_rows())

    def export(self):
        shutil.rmtree(self.root / "export", ignore_errors=True)
        mmf_dpt("export", self.save, self.root / "export")
        self.check_results(Saved(self.save), self.root / "export", self.scored)

    def report(self):
        mmf_dpt("report", self.save, "--examples", 0, "--output", self.root / "report.html")
        accuracy = Saved(self.save).metrics["accuracy"]
        assert 100 * Answered.of([self.save]).scores.mean() == pytest.approx(accuracy)
        assert f"{accuracy:.2f}" in (self.root / "report.html").read_text()

    def check(self):
        if (self.save / "metrics.json").exists():
            self.check_results(Saved(self.save), self.save, self.scored)

    def check_results(self, saved, model, rows):
        images = [self.data / "features" / row["image"].replace(".jpg", ".npz") for row in rows]
        answers = [each.answer for each in Answerer.load(model)(images, [row["question"] for row in rows])]
        assert [entry["answer"] for entry in saved.predictions] == answers
        right = sum(answer == row["answer"] for answer, row in zip(answers, rows, strict=True))
        assert saved.metrics["accuracy"] == pytest.approx(100 * right / len(rows))
        assert [(row["answer"], row["truth"]) for row in saved.scored] == [
            (answer, row["answer"]) for answer, row in zip(answers, rows, strict=True)
        ]


def test_every_figure_is_that_of_its_weights_and_data_or_there_is_an_error(gqa, bert, extractors, tmp_path):
    """SEQUENCES=100 in the environment tries more."""
    done = Counter()
    for seed in range(int(os.environ.get("SEQUENCES", 4))):
        rng = random.Random(seed)
        user = User(tmp_path / str(seed), gqa, bert, extractors["vit"], rng)
        for action in ["train", *rng.sample(ACTIONS * 2, 13)]:
            print(seed, action)
            with suppress(UserError):
                getattr(user, action)()
                done[action] += 1
            user.check()
    assert set(done) == set(ACTIONS), "each must have gone through at least once"
