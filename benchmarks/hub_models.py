"""How fast `Answerer` is on BLIP and SmolVLM, from photo files to answers, against transformers' own classes."""

import argparse
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch

from benchmarks import meters
from benchmarks.blip_training import photos_with_questions, race_training
from benchmarks.meters import Contender
from benchmarks.peers import Asked, BlipPeer, Peer, SmolVlmPeer
from mmf_dpt import Answerer
from mmf_dpt.console import notice
from mmf_dpt.model.options import options_over_defaults
from mmf_dpt.modules.int8 import has_fast_int8
from mmf_dpt.modules.precision import PRECISIONS, has_fast_bf16
from mmf_dpt.training.memory import reuse_freed_memory

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
PRECISION_NAMES = ["fp32", "bf16"] if has_fast_bf16(DEVICE) else ["fp32"]
HAS_INT8 = has_fast_int8(DEVICE)

MOST_QUESTIONS = 30
TIMED_PHOTOS = {1: 4, 5: 2, MOST_QUESTIONS: 2}  # By the questions on each.
USUAL_QUESTIONS = 4  # Its rate does not depend on how many there are.


def measure_blip(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    os.environ["MMF_DPT_CACHE"] = str(folder / "cache")
    weights = _defaults("blip")["weights"]
    results: dict[str, Any] = {"machine": {"device": meters.device_name(DEVICE)}}
    photos = photos_with_questions("testdev", options.photos, MOST_QUESTIONS)
    peers = {name: BlipPeer(weights, PRECISIONS[name], DEVICE) for name in PRECISION_NAMES}
    run = options.run
    if options.only != "train":
        results["answer"] = race_untrained(weights, peers, photos, options.rounds)
    if options.only != "answer":
        results["train"], trained = race_training(PRECISION_NAMES, DEVICE, folder, options.photos, options.overrides)
        run = run or trained
    if run:
        results["answer_dpt"] = race_dpt(run, options.floor, peers, photos, options.rounds)
    return results


def measure_chat_model(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    backbone = _defaults("vlm")
    weights = backbone["weights"]
    peers = {name: SmolVlmPeer(weights, backbone["instruction"], PRECISIONS[name], DEVICE) for name in PRECISION_NAMES}
    photos = photos_with_questions("testdev", options.photos, MOST_QUESTIONS)
    answering = race_untrained(weights, peers, photos, options.rounds)
    return {"machine": {"device": meters.device_name(DEVICE)}, "answer": answering}


def _defaults(backbone: str) -> Mapping[str, Any]:
    return options_over_defaults({"backbone": {"type": backbone}}).backbone


def race_untrained(weights: str, peers: Mapping[str, Peer], photos: Sequence[Asked], rounds: int) -> dict[str, Any]:
    """The pretrained model, in each precision and with each number of questions on a photo."""
    precisions = [*peers, "int8"] if HAS_INT8 else list(peers)
    answerers = {name: Answerer.load(weights, precision=name) for name in precisions}
    notice("Comparing the answers")
    usual = _for_each(peers["fp32"].usual_answers, photos)
    agreement = {f"ours {name}": _same_percent(_answers(each, photos), usual) for name, each in answerers.items()}
    agreement["tuned fp32"] = _same_percent(_for_each(peers["fp32"].tuned, photos), usual)
    results: dict[str, Any] = {"same_answers_percent": {"questions": len(usual), **agreement}}
    for count, photo_count in TIMED_PHOTOS.items():
        timed = _first_questions(photos[:photo_count], count)
        few = _first_questions(timed, USUAL_QUESTIONS // photo_count)
        contenders = {}
        for name, peer in peers.items():
            contenders[f"usual {name}"] = _contender(partial(_for_each, peer.usual), few)
            contenders[f"tuned {name}"] = _contender(partial(_for_each, peer.tuned), timed)
        for name, answerer in answerers.items():
            contenders[f"ours {name}"] = _contender(partial(_answers, answerer), timed)
        if count == 1:
            meters.race(contenders, 1)  # To warm up.
        results[f"{count}_a_photo"] = {"contenders": _compared(meters.race(contenders, rounds))}
    for name in peers:
        results[f"profile_{name}"] = _profile(answerers[name], _contender(partial(_answers, answerers[name]), timed))
    reuse_freed_memory()  # As in a training run. It favours the tuned peer, whose tensors are the largest.
    results[f"{MOST_QUESTIONS}_a_photo_with_memory_kept"] = {"contenders": _compared(meters.race(contenders, rounds))}
    return results


def race_dpt(
    run: Path, floor: float, peers: Mapping[str, Peer], photos: Sequence[Asked], rounds: int
) -> dict[str, Any]:
    """A trained model that verifies, against the tuned peer, which does not."""
    timed = photos[: TIMED_PHOTOS[MOST_QUESTIONS]]
    contenders = {}
    passes = {}
    for name, peer in peers.items():
        contenders[f"tuned {name}"] = _contender(partial(_for_each, peer.tuned), timed)
        answerer = Answerer.load(run, precision=name)
        if not answerer.model.options.reranks:
            raise SystemExit(f"{run} does not verify. Train it with model_config.dpt.task=mlm_itm.")
        for label, top_k, share in [("all candidates", 5, 0.0), ("pruned", 1, 0.0), ("floor", 1, floor)]:
            answer = partial(_answers_with_floor, answerer, top_k, share)
            contenders[f"{label} {name}"] = _contender(answer, timed)
            if name == "fp32":
                passes[label] = _verifications(answerer, contenders[f"{label} {name}"])
    return {"contenders": _compared(meters.race(contenders, rounds)), "verified_candidates": passes}


def _compared(rates: Mapping[str, list[float]]) -> dict[str, dict[str, float]]:
    """Each contender against usual in fp32, and against tuned in its own precision. int8 stands in for fp32."""
    rows = {}
    for name, own in rates.items():
        precision = name.split()[-1].replace("int8", "fp32")
        bases = {"vs_usual": "usual fp32", "vs_tuned": f"tuned {precision}"}
        ratios = {key: meters.speedup(own, rates[base]) for key, base in bases.items() if base in rates}
        rows[name] = {"questions_per_second": median(own), "slowest": min(own), "fastest": max(own), **ratios}
    return rows


def _profile(answerer: Answerer, contender: Contender) -> dict[str, Any]:
    """The rate of its matrix products over the whole time, against the machine's best. They are measured in turn."""
    limits = []
    times = []
    for _ in range(3):
        limits.append(meters.product_rate(PRECISIONS[answerer.precision.name], DEVICE))
        times.append(meters.seconds(contender.work))
    by_operator = meters.time_by_operator(contender.work)
    operations = meters.matmul_operations(contender.work)
    return {
        "gflop_for_a_question": operations / contender.questions / 1e9,
        "product_gflops": max(limits) / 1e9,
        "percent_of_product_rate": 100 * operations / median(times) / max(limits),
        "percent_of_time": by_operator,
    }


def _verifications(answerer: Answerer, contender: Contender) -> float:
    """For a question, on average."""
    counts: list[int] = []
    head: Any = answerer.model.dpt.scorer.itm_head
    with head.register_forward_hook(lambda _, __, logits: counts.append(len(logits))):
        contender.work()
    return sum(counts) / contender.questions


def _contender(answer: Callable[[Sequence[Asked]], list[str]], photos: Sequence[Asked]) -> Contender:
    return Contender(sum(len(asked.questions) for asked in photos), partial(answer, photos))


def _for_each(answer: Callable[[Asked], list[str]], photos: Sequence[Asked]) -> list[str]:
    return [text for asked in photos for text in answer(asked)]


def _answers(answerer: Answerer, photos: Sequence[Asked], top_k: int = 5) -> list[str]:
    paths = [asked.photo for asked in photos for _ in asked.questions]
    questions = [question for asked in photos for question in asked.questions]
    return [answer.answer for answer in answerer(paths, questions, top_k)]


def _answers_with_floor(answerer: Answerer, top_k: int, floor: float, photos: Sequence[Asked]) -> list[str]:
    answerer.model.dpt.candidate_floor = floor
    return _answers(answerer, photos, top_k)


def _first_questions(photos: Sequence[Asked], count: int) -> list[Asked]:
    return [replace(asked, questions=asked.questions[:count]) for asked in photos]


def _same_percent(ours: Sequence[str], theirs: Sequence[str]) -> float:
    are_same = [_bare(own) == _bare(other) for own, other in zip(ours, theirs, strict=True)]
    return 100 * sum(are_same) / len(are_same)


def _bare(answer: str) -> str:
    """A chat model's reply has a space before it and a full stop after it, which our answer lacks."""
    return answer.strip().removesuffix(".")
