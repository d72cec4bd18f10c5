"""Clocks and counters for a CPU or a GPU."""

import platform
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from statistics import median
from time import perf_counter
from typing import Any
from unittest.mock import patch

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from mmf_dpt.console import notice
from mmf_dpt.modules.matmul import OneDnnMatmul, has_one_dnn

# Rows, inputs and outputs: BERT's own products at several batch sizes, and a square one.
PRODUCTS = [(1024, 768, 3072), (4096, 768, 3072), (4096, 3072, 768), (16384, 768, 768), (2048, 2048, 2048)]
GPU_PRODUCTS = [(65536, 768, 3072), (8192, 8192, 8192)]


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return perf_counter()


def seconds(work: Callable[[], object]) -> float:
    start = now()
    work()
    return now() - start


@dataclass(frozen=True)
class Contender:
    """Some `work` on so many `questions`."""

    questions: int
    work: Callable[[], object]


def race(contenders: Mapping[str, Contender], rounds: int) -> dict[str, list[float]]:
    """Each one's questions a second in each round. They take turns, in an order that alternates."""
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(rounds):
        notice(f"Round {number + 1} of {rounds}")
        for name, each in list(contenders.items())[:: -1 if number % 2 else 1]:
            rates[name].append(each.questions / seconds(each.work))
    return rates


def speedup(rates: Sequence[float], base_rates: Sequence[float]) -> float:
    """The median of the rounds' ratios."""
    return median(rate / base for rate, base in zip(rates, base_rates, strict=True))


def device_name(device: torch.device) -> str:
    name = torch.cuda.get_device_name() if device.type == "cuda" else f"{torch.get_num_threads()} threads"
    return f"{name}, {platform.machine()}"


def matmul_operations(work: Callable[[], object]) -> int:
    """The operations of its linear layers, convolutions and attention. torch's counter lacks oneDNN's operator."""
    private: dict[object, Callable[..., int]] = {}
    if hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        private[torch.ops.mkldnn._linear_pointwise] = _product_operations
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False, custom_mapping=private) as counter:
        work()
    return counter.get_total_flops()


def _product_operations(input_shape: torch.Size, *_: object, out_shape: torch.Size, **__: object) -> int:
    return 2 * input_shape.numel() * out_shape[-1]


def time_by_operator(work: Callable[[], object], count: int = 6) -> dict[str, float]:
    """The operators that take most of its time on the CPU, in percent of the time in all."""
    with torch.autograd.profiler.profile() as profile:
        work()
    times = Counter({event.key: event.self_cpu_time_total for event in profile.key_averages()})
    return {name: 100 * time / times.total() for name, time in times.most_common(count)}


def peak_bytes(work: Callable[[], object]) -> int:
    """The most that its tensors take at a time, without those that existed before."""
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


@torch.no_grad()
def product_rate(dtype: torch.dtype, device: torch.device) -> float:
    """The best rate of a bare matrix product, torch's or the encoder's own, in operations a second."""
    rates = []
    for rows, inputs, outputs in PRODUCTS + GPU_PRODUCTS * (device.type == "cuda"):
        left, right = (torch.randn(size, inputs, dtype=dtype, device=device) for size in (rows, outputs))
        products = [partial(nn.functional.linear, left, right)]
        if has_one_dnn(dtype, device):
            products.append(partial(OneDnnMatmul(dtype, nn.Linear(inputs, outputs)), left))
        fastest = min(seconds(product) for product in products for _ in range(5))
        rates.append(2 * rows * inputs * outputs / fastest)
    return max(rates)


@dataclass
class Tally:
    seconds: float = 0.0
    operations: float = 0.0
    texts: int = 0
    tokens: int = 0


@contextmanager
def timing(owner: object, name: str) -> Iterator[Tally]:
    """The time spent in a method of `owner`."""
    tally, method = Tally(), getattr(owner, name)

    def timed(*arguments: Any, **named: Any) -> Any:
        start, result = now(), method(*arguments, **named)
        tally.seconds += now() - start
        return result

    with patch.object(owner, name, timed):
        yield tally


@contextmanager
def counting(encoder: Any) -> Iterator[Tally]:
    """The time spent in our encoder, and the operations that its real tokens need in its matrix products."""
    inner, hidden = encoder.last.fc1.weight.shape

    def count(_: object, inputs: tuple[Any, ...]) -> None:
        lengths, asked = inputs[1].sum(1).double(), inputs[2].shape[1]
        linear, attention = 4 * hidden * (2 * hidden + inner), 4 * hidden * lengths
        whole, last = lengths * (linear + attention), asked * (linear + encoder.last.heads * attention)
        tally.operations += float((len(encoder.layers) * whole + last).sum())
        tally.texts, tally.tokens = tally.texts + len(lengths), tally.tokens + int(lengths.sum())

    with encoder.register_forward_pre_hook(count), timing(encoder, "forward") as tally:
        yield tally
