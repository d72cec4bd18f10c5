"""How fast DPT answers and trains at BERT-base's size, against the same model written plainly.

The weights are random, and nothing is downloaded.
"""

import argparse
import json
import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from transformers import BertConfig, BertModel

from benchmarks import meters
from benchmarks.meters import Contender
from benchmarks.patterns import Answered, answer_split, deciding_like
from benchmarks.plain import PlainDpt
from benchmarks.steps import answering_overhead, loading_rate, training_overhead
from mmf_dpt.backbones.checkpoints.bert import UNCASED, bert_key_map
from mmf_dpt.console import notice
from mmf_dpt.dpt.losses import itm_loss, mlm_loss
from mmf_dpt.launch.job import configure, load_trainer
from mmf_dpt.modules.precision import PRECISIONS, has_fast_bf16
from mmf_dpt.sequences import batched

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
        model.train(trains)
        with torch.set_grad_enabled(trains), self.trainer.precision.autocast() if mixed else nullcontext():
            loss = loss_of(model, batch, **options)
        if trains:
            loss.backward()
            model.zero_grad()

    def run(self, contenders: dict[str, Contender]) -> dict[str, Any]:
        """A round that warms up and measures memory, and then the timed ones. A ratio is the median of the rounds'."""
        memory = {name: meters.peak_bytes(each.work) for name, each in contenders.items()}
        rates = meters.race(contenders, self.rounds)
        return {
            name: {"questions_per_second": median(rates[name]), "batch": each.questions, "peak_mb": memory[name] / 1e6}
            | {"slowest": min(rates[name]), "fastest": max(rates[name])}
            | {f"vs_{base}": meters.speedup(rates[name], rates[base]) for base in ("published", "tuned")}
            for name, each in contenders.items()
        }

    def answering(self, small: Answered | None, floored: Answered | None) -> dict[str, Any]:
        rows = small.sample(SIZES["answer"]) if small else self.spread(SIZES["answer"])
        contenders = {
            "published": self.contender(self.published, rows[: SIZES["answer_published"]], False, mixed=False),
            "tuned": self.contender(self.tuned, rows, False),
            "unpruned": self.contender(self.dpt, rows, False),
        }
        deciding: Any = partial(deciding_like, self.dpt, small, rows) if small else nullcontext
        if small and floored:
            contenders |= {"pruned": self.pruning_like(small), "floor": self.pruning_like(floored)}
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

    def pruning_like(self, small: Answered) -> Contender:
        """The full-size model, on a sample of questions for which it makes the passes that `small` did."""
        rows = small.sample(SIZES["answer"])
        pruned = self.contender(self.dpt, rows, False, prune=True)

        def work() -> None:
            with deciding_like(self.dpt, small, rows):
                pruned.work()

        return Contender(len(rows), work)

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


def _ratios(result: dict[str, float]) -> dict[str, float]:
    return {key: value for key, value in result.items() if key.startswith("vs_")}


def loss_of(model: Any, batch: Any, **options: Any) -> torch.Tensor:
    output = model(batch["inputs"].prompts, batch["inputs"].images, **options)
    if type(output) is not tuple:
        output = (output.mlm_logits, output.candidates.labels, output.candidates.scores["p2"].log_odds)
    mlm, candidates, itm = output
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


def check_floor(trainer: Any, exact: Answered, floor: float) -> tuple[Answered, dict[str, Any]]:
    """The trained model's answers to its whole test split with the `floor`, against the `exact` ones."""
    floored = answer_split(trainer, "fp32", True, floor)
    return floored, {
        "floor": floor,
        "same_answers_percent": 100 * (floored.answers == exact.answers).double().mean().item(),
        "accuracy": floored.accuracy,
        "mean_passes": floored.passes.double().mean().item(),
        "timed_passes": floored.passes[floored.sample(SIZES["answer"])].double().mean().item(),
    }


def check_small(trainer: Any) -> tuple[Answered, dict[str, Any]]:
    """The trained model's answers to its whole test split, with pruning and without."""
    notice("Answering with the trained model")
    plain, pruned = (answer_split(trainer, "fp32", prune) for prune in (False, True))
    mixed = answer_split(trainer, "bf16", True) if has_fast_bf16(trainer.device) else None
    return pruned, {
        "questions": len(plain.answers),
        "accuracy": plain.accuracy,
        "answers_changed_by_pruning": int((plain.answers != pruned.answers).sum()),
        "mean_passes": pruned.passes.double().mean().item(),
        "accuracy_in_bf16": mixed.accuracy if mixed else None,
        "step_overhead_percent": answering_overhead(trainer, batched(range(min(len(plain.answers), 512)), 32)),
    }


def measure(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    results: dict[str, Any] = {}
    common = [f"env.save_dir={folder / 'save'}"]
    small = floored = None
    if options.run:
        data = configure(GQA).get_config().dataset_config.dpt_gqa.data_dir
        own = [f"config={options.run / 'config.yaml'}", f"checkpoint.resume_file={options.run / 'dpt_final.pth'}"]
        trainer = load_trainer(configure([*own, *common, "run_type=test", f"dataset_config.dpt_gqa.data_dir={data}"]))
        small, results["trained_model"] = check_small(trainer)
        floored, of_the_floor = check_floor(trainer, small, options.floor)
        (folder / "answers.json").write_text(json.dumps(trainer.model.vqa.answers))
        common.append(f"dataset_config.dpt_gqa.answers={folder / 'answers.json'}")
    write_bert(folder / "bert")
    backbone = [f"weights={folder / 'bert'}", "notice_if_text_only=false"]
    backbone = [f"model_config.dpt.backbone.{option}" for option in backbone]
    common += [f"training.num_workers={SIZES['workers']}", f"training.batch_size={SIZES['train']}"]
    common += ["training.update_frequency=1"]
    race = Race(trainer := load_trainer(configure([*GQA, *common, *backbone, *options.overrides])), options.rounds)
    results["machine"] = {"device": meters.device_name(trainer.device), "precision": trainer.precision.name}
    if options.only != "train":
        results["answer"] = race.answering(small, floored)
        if floored:
            results["answer_floor"] = _ratios(results["answer"]["contenders"]["floor"]) | of_the_floor
    if options.only != "answer":
        results["train"] = race.training()
    return results
