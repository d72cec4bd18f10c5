"""How fast DPT answers and trains at BERT-base's size, against the same model written plainly.

    GQA_DIR=DIR python benchmarks/speed.py [--json] [--run RUN_DIR]

docs/speed.md says what is measured. The weights are random, and nothing is downloaded.
"""

import argparse
import json
import platform
import re
import sys
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))

import torch
from huggingface_hub import try_to_load_from_cache
from transformers import BertConfig, BertModel

from benchmarks import meters
from benchmarks.patterns import Answered, answer_split, deciding_like
from benchmarks.plain import PlainDpt
from benchmarks.steps import answering_overhead, loading_rate, training_overhead
from mmf_dpt.backbones.checkpoints.bert import UNCASED, bert_key_map
from mmf_dpt.console import notice, show_table
from mmf_dpt.dpt.losses import itm_loss, mlm_loss
from mmf_dpt.errors import exit_on_user_error
from mmf_dpt.launch.job import configure, load_trainer, silence_libraries
from mmf_dpt.training.batches import ScoringPlan
from mmf_dpt.training.precision import PRECISIONS

GQA = ["config=projects/dpt/gqa.yaml"]

# Questions in a batch. The published form has fewer: it needs most memory, and its padding does not depend on them.
# Then the workers, and how many of a run's steps are left untimed and are timed.
CPU = {"answer": 32, "answer_published": 4, "train": 4, "train_published": 2, "workers": 0, "untimed": 0, "timed": 1}
GPU = {
    "answer": 256,
    "answer_published": 256,
    "train": 32,
    "train_published": 16,
    "workers": 4,
    "untimed": 10,
    "timed": 40,
}
SIZES = GPU if torch.cuda.is_available() else CPU


@dataclass(frozen=True)
class Contender:
    questions: int
    work: Callable[[], object]


def write_bert(folder: Path) -> None:
    """With BERT's vocabulary if that is on this machine, and else one that has each of the data's words whole."""
    if isinstance(cached := try_to_load_from_cache(UNCASED, "tokenizer.json"), str):
        words = list(json.loads(Path(cached).read_bytes())["model"]["vocab"])
    else:
        root = Path(configure(GQA).get_config().dataset_config.dpt_gqa.data_dir)
        files = [*root.glob("**/testdev_balanced_questions.json"), *root.glob("*/*_vocab.txt")]
        found = {word for file in files for word in re.findall(r"[a-z]+|[^\w\s]", file.read_text("utf-8").lower())}
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(found)]
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=max(len(words), BertConfig().vocab_size))).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(words), encoding="utf-8")


class Race:
    def __init__(self, trainer: Any, rounds: int) -> None:
        self.trainer, self.rounds, self.dataset = trainer, rounds, trainer.datasets["test"]
        self.dpt = trainer.model.dpt
        self.published, self.tuned = PlainDpt(self.dpt, published=True), PlainDpt(self.dpt, published=False)

    def spread(self, count: int) -> list[int]:
        return [number * len(self.dataset) // count for number in range(count)]

    def contender(self, model: Any, rows: list[int], trains: bool, mixed: bool = True, **options: Any) -> Contender:
        with self.trainer.batches(self.dataset, [rows]) as batches:
            batch = self.dataset.prepare_batch(next(batches))
        return Contender(len(rows), partial(self.step, model, batch, trains, mixed, options))

    def step(self, model: Any, batch: Any, trains: bool, mixed: bool, options: dict[str, Any]) -> None:
        # A run sets the mode once for a split. Setting it drops the fused layers.
        if any(module.training != trains for module in model.modules()):
            model.train(trains)
        with torch.set_grad_enabled(trains), self.trainer.precision.autocast() if mixed else nullcontext():
            loss = loss_of(model, batch, **options)
        if trains:
            loss.backward()
            model.zero_grad()

    def run(self, contenders: dict[str, Contender]) -> dict[str, Any]:
        """A round that warms up and measures memory, and then the timed ones. A ratio is the median of the rounds'."""
        memory = {name: meters.peak_bytes(each.work) for name, each in contenders.items()}
        rates: dict[str, list[float]] = {name: [] for name in contenders}
        for number in range(self.rounds):
            notice(f"Round {number + 1} of {self.rounds}")
            for name, each in list(contenders.items())[:: -1 if number % 2 else 1]:
                rates[name].append(each.questions / meters.seconds(each.work))
        return {
            name: {"questions_per_second": median(rates[name]), "batch": each.questions, "peak_mb": memory[name] / 1e6}
            | {"slowest": min(rates[name]), "fastest": max(rates[name])}
            | {
                f"vs_{base}": median(map(float.__truediv__, rates[name], rates[base]))
                for base in ("published", "tuned")
            }
            for name, each in contenders.items()
        }

    def answering(self, small: Answered | None) -> dict[str, Any]:
        rows = small.sample(SIZES["answer"]) if small else self.spread(SIZES["answer"])
        contenders = {
            "published": self.contender(self.published, rows[: SIZES["answer_published"]], False, mixed=False),
            "tuned": self.contender(self.tuned, rows, False),
            "unpruned": self.contender(self.dpt, rows, False),
        }
        deciding: Any = partial(deciding_like, self.dpt, small, rows) if small else nullcontext
        if small:
            pruned = self.contender(self.dpt, rows, False, prune=True)
            contenders["pruned"] = Contender(len(rows), lambda: _within(deciding(), pruned.work))
        results, ours = self.run(contenders), "pruned" if small else "unpruned"
        limit, encoder = self.against_the_limit(contenders[ours].work)
        self.trainer.model.only_answers = bool(small)
        with deciding():
            overhead = answering_overhead(self.trainer, [rows] * (SIZES["untimed"] + SIZES["timed"]), SIZES["untimed"])
        self.trainer.model.only_answers = False
        at_the_limit = len(rows) * self.rounds * limit / encoder.operations
        return {
            **_ratios(results[ours]),
            "contenders": results,
            "timed_passes": encoder.texts / len(rows) / self.rounds,
            "tokens_in_a_pass": encoder.tokens / encoder.texts,
            "product_gflops": limit / 1e9,
            "encoder_percent_of_product_rate": 100 * encoder.operations / encoder.seconds / limit,
            "vs_published_at_the_product_rate": at_the_limit / results["published"]["questions_per_second"],
            "step_overhead_percent": overhead,
            "loaded_questions_per_second": loading_rate(self.trainer),
        }

    def against_the_limit(self, work: Callable[[], object]) -> tuple[float, meters.Tally]:
        """The best product rate that is seen between rounds of `work`, and the encoder's tally over them all."""
        limits = []
        with meters.counting(self.dpt.backbone.bert.encoder) as encoder:
            for _ in range(self.rounds):
                limits.append(meters.product_rate(PRECISIONS[self.trainer.precision.name], self.trainer.device))
                work()
        return max(limits), encoder

    def training(self) -> dict[str, Any]:
        rows = self.spread(SIZES["train"])
        whole = self.contender(self.dpt, rows, True)
        contenders = {
            "published": self.contender(self.published, rows[: SIZES["train_published"]], True, mixed=False),
            "tuned": self.contender(self.tuned, rows, True),
            "all 8": whole,
        }
        for count in (2, 1):
            contenders[f"{count} sampled"] = Contender(len(rows), partial(self._sampled, count, whole.work))
        results = self.run(contenders)
        with self.trainer.batches(self.dataset, [rows[:1]]) as batches:
            errors = training_errors(self.dpt, self.published, self.dataset.prepare_batch(next(batches)))
        overhead = training_overhead(self.trainer, SIZES["untimed"] + SIZES["timed"], SIZES["untimed"])
        return {**_ratios(results["all 8"]), "contenders": results, **errors, "step_overhead_percent": overhead}

    def _sampled(self, count: int, work: Callable[[], object]) -> None:
        self.dpt.training_candidates = count
        work()
        self.dpt.training_candidates = None


def _within(context: Any, work: Callable[[], object]) -> None:
    with context:
        work()


def _ratios(result: dict[str, float]) -> dict[str, float]:
    return {key: value for key, value in result.items() if key.startswith("vs_")}


def loss_of(model: Any, batch: Any, **options: Any) -> torch.Tensor:
    output = model(batch["inputs"].prompts, batch["inputs"].images, **options)
    mlm, candidates, itm = (
        output if type(output) is tuple else (output.mlm_logits, output.candidates, output.itm_logits)
    )
    return mlm_loss(mlm, batch["targets"]) + itm_loss(itm, candidates, batch["targets"])


def training_errors(dpt: Any, plain: PlainDpt, batch: Any) -> dict[str, float]:
    """In fp32 and without dropout: how far our loss, and our whole gradient, are from the plain model's, relatively."""
    losses = [loss_of(model.eval(), batch) for model in (dpt, plain)]
    sum(losses, torch.zeros_like(losses[0])).backward()
    pairs = [
        (dpt.backbone.bert.get_submodule(ours), plain.bert.get_submodule(theirs))
        for ours, theirs in bert_key_map(dpt.backbone.bert, "embeddings.", "encoder.layer").items()
    ]
    pairs += [
        (dpt.backbone.regions, plain.regions),
        (dpt.scorer.mlm_head, plain.mlm_head),
        (dpt.scorer.itm_head, plain.itm_head),
    ]
    ours, theirs = (
        torch.cat([each.grad.flatten() for module in side for each in module.parameters()]).double()
        for side in zip(*pairs, strict=True)
    )
    return {
        "loss_error": abs(losses[0] / losses[1] - 1).item(),
        "gradient_error": ((ours - theirs).norm() / theirs.norm()).item(),
    }


def check_small(trainer: Any) -> tuple[Answered, dict[str, Any]]:
    """The trained model's answers to its whole test split, with pruning and without."""
    notice("Answering with the trained model")
    plain, pruned = (answer_split(trainer, "fp32", prune) for prune in (False, True))
    mixed = answer_split(trainer, "bf16", True)
    return pruned, {
        "questions": len(plain.answers),
        "accuracy": plain.accuracy,
        "answers_changed_by_pruning": int((plain.answers != pruned.answers).sum()),
        "mean_passes": pruned.passes.double().mean().item(),
        "accuracy_in_bf16": mixed.accuracy,
        "step_overhead_percent": answering_overhead(trainer, ScoringPlan(min(len(plain.answers), 512), 32)),
    }


def measure(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    results: dict[str, Any] = {}
    common, small = [f"env.save_dir={folder / 'save'}"], None
    if options.run:
        data = configure(GQA).get_config().dataset_config.dpt_gqa.data_dir
        own = [f"config={options.run / 'config.yaml'}", f"checkpoint.resume_file={options.run / 'dpt_final.pth'}"]
        trainer = load_trainer(configure([*own, *common, "run_type=test", f"dataset_config.dpt_gqa.data_dir={data}"]))
        small, results["trained_model"] = check_small(trainer)
        (folder / "answers.json").write_text(json.dumps(trainer.model.vqa.answers))
        common.append(f"dataset_config.dpt_gqa.answers={folder / 'answers.json'}")
    write_bert(folder / "bert")
    backbone = [f"weights={folder / 'bert'}", "notice_if_text_only=false"]
    backbone = [f"model_config.dpt.backbone.{option}" for option in backbone]
    common += [f"training.num_workers={SIZES['workers']}", f"training.batch_size={SIZES['train']}"]
    common += ["training.update_frequency=1"]
    race = Race(trainer := load_trainer(configure([*GQA, *common, *backbone, *options.overrides])), options.rounds)
    device = torch.cuda.get_device_name() if trainer.device.type == "cuda" else f"{torch.get_num_threads()} threads"
    results["machine"] = {"device": f"{device}, {platform.machine()}", "precision": trainer.precision.name}
    if options.only != "train":
        results["answer"] = race.answering(small)
    if options.only != "answer":
        results["train"] = race.training()
    return results


def show(results: dict[str, Any]) -> None:
    for title, section in results.items():
        if contenders := section.get("contenders"):
            rows = [[name, *(f"{value:.4g}" for value in row.values())] for name, row in contenders.items()]
            show_table(title, ["", *contenders["published"]], rows)
        figures = {key: value for key, value in section.items() if key != "contenders"}
        show_table(title, ["", ""], [[key, f"{v:.4g}" if type(v) is float else str(v)] for key, v in figures.items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", action="store_true")
    parser.add_argument(
        "--run", type=Path, metavar="RUN_DIR", help="a trained model, whose pruning is timed at full size"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["answer", "train"])
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for the full-size model")
    options = parser.parse_args()
    silence_libraries()
    with TemporaryDirectory() as folder, exit_on_user_error(), redirect_stdout(sys.stderr):  # MMF prints.
        results = measure(options, Path(folder))
    print(json.dumps(results, indent=2)) if options.json else show(results)


if __name__ == "__main__":
    main()
