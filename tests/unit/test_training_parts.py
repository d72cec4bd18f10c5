import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmf_dpt import console
from mmf_dpt.modules.precision import Precision
from mmf_dpt.training.batches import BatchPlan, ImageGroups
from mmf_dpt.training.schedules import ScheduleOptions, build_schedule


@given(st.integers(1, 50), st.integers(1, 9), st.integers(1, 3), st.integers(0, 5))
def test_each_epoch_sees_each_question_once(questions, batch_size, accumulation, seed):
    plan = BatchPlan(questions, batch_size, accumulation, seed)
    for epoch in range(2):
        updates = range(epoch * plan.updates_per_epoch, (epoch + 1) * plan.updates_per_epoch)
        assert sorted(index for update in updates for index in plan.global_batch(update)) == list(range(questions))


def test_the_order_changes_with_the_epoch_and_the_seed():
    orders = [BatchPlan(20, 20, 1, seed).global_batch(update).tolist() for seed in (0, 1) for update in (0, 1)]
    assert len({tuple(order) for order in orders}) == 4


@given(st.integers(1, 50), st.integers(1, 9), st.integers(1, 3), st.integers(1, 4), st.integers(0, 30))
def test_processes_and_accumulation_only_slice_the_batch(questions, batch_size, accumulation, processes, update):
    [whole] = BatchPlan(questions, batch_size * accumulation, 1, seed=0).micro_batches(update)
    plans = [BatchPlan(questions, batch_size, accumulation, 0, rank, processes) for rank in range(processes)]
    parts = [part for plan in plans for part in plan.micro_batches(update)]
    assert len(parts) == processes * accumulation
    drawn = [pair for part in parts if part.share for pair in zip(part.indices, part.draws, strict=True)]
    assert sorted(drawn) == sorted(zip(whole.indices, whole.draws, strict=True))
    assert sum(part.share for part in parts) == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "factors"),
    [
        ({}, [1, 0.75, 0.5, 0.25]),
        ({"end": 0.2}, [1, 0.8, 0.6, 0.4]),
        ({"warmup": 0.5}, [0.01, 0.505, 1, 0.5]),
        ({"shape": "cosine"}, [1, 0.5 + 0.5**1.5, 0.5, 0.5 - 0.5**1.5]),
        ({"shape": "constant"}, [1, 1, 1, 1]),
        ({"shape": "steps", "milestones": [0.4, 0.7], "gamma": 0.5}, [1, 1, 0.5, 0.25]),
    ],
)
def test_schedules(options, factors):
    schedule = build_schedule(ScheduleOptions(**options))
    assert [schedule(quarter / 4) for quarter in range(4)] == pytest.approx(factors)


@pytest.mark.parametrize(
    ("capabilities", "dtype"), [({"avx2": True}, torch.float32), ({"amx_bf16": True}, torch.bfloat16)]
)
def test_auto_precision_follows_the_hardware(monkeypatch, capabilities, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    with Precision("auto", torch.device("cpu")).autocast():
        assert (torch.ones(1, 1) @ torch.ones(1, 1)).dtype == dtype


def test_a_log_file_gets_lines_with_the_time_left(monkeypatch, capsys):
    clock = iter([0, 10, 40])
    monkeypatch.setattr(console, "monotonic", lambda: next(clock))
    with console.ProgressBar("Training", 8) as bar:
        bar.advance()
        bar.advance()
    assert capsys.readouterr().err == "Training: 2/8, 0:02:00 left\n"


def test_batches_of_like_lengths_still_see_each_question_once():
    lengths = np.arange(50) % 2
    plan = BatchPlan(50, 4, 1, seed=0, lengths=lengths)
    batches = [plan.global_batch(update) for update in range(plan.updates_per_epoch)]
    assert sorted(np.concatenate(batches)) == list(range(50))
    assert sum(len(set(lengths[batch])) > 1 for batch in batches[:-1]) <= 1


def test_image_groups_keep_each_question_once_and_change_with_the_epoch():
    images = np.random.default_rng(0).permutation(np.repeat(np.arange(12), 8))
    plan = BatchPlan(96, 8, 1, seed=1, image_groups=ImageGroups(images, 4))
    epochs = [np.concatenate([plan.global_batch(12 * epoch + step) for step in range(12)]) for epoch in (0, 1)]
    for order in epochs:
        groups = images[order].reshape(-1, 4)
        assert sorted(order) == list(range(96))
        assert (groups == groups[:, :1]).all()
        assert (groups[::2] != groups[1::2]).any()  # An image's groups go to different batches.
    assert epochs[0].tolist() != epochs[1].tolist()


@pytest.mark.parametrize(("has_one_dnn", "expected"), [(True, "bf16"), (False, "fp32")])
def test_a_cpus_bf16_is_used_only_with_one_dnn(monkeypatch, has_one_dnn, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"bf16": True})
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: has_one_dnn)
    assert Precision("auto", torch.device("cpu")).name == expected
