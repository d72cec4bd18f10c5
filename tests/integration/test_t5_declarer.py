import pickle

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from mmf_dpt.data.datasets.gqa import Gqa
from mmf_dpt.declarations import column, t5
from mmf_dpt.declarations.interface import MASK
from mmf_dpt.declarations.registry import load_declarer
from mmf_dpt.errors import UserError
from mmf_dpt.plugins.datasets.processors import DeclarerProcessor
from tests.support.runs import Saved, forked, run_here


@pytest.fixture(scope="module")
def tuned(weights, gqa, tmp_path_factory):
    save = tmp_path_factory.mktemp("t5")
    settings = [f"model_config.dpt_t5.weights={weights['t5']}", f"dataset_config.dpt_declarations.data_dir={gqa}"]
    settings += [
        "dataset_config.dpt_declarations.yes_no_share=1",
        "optimizer.params.lr=0.01",
        "training.max_epochs=150",
    ]
    run_here(["config=projects/dpt/declarer_cpu.yaml", f"env.save_dir={save}", "training.precision=fp32", *settings])
    return Saved(save)


def test_it_learns_and_leaves_a_hub_folder(tuned):
    metrics = [tuned.metrics[name] for name in ("questions", "bleu", "exact", "yes_no_exact", "fallbacks")]
    assert metrics == pytest.approx([29, 100, 100, 100, 0])
    tokenizer, model = (
        kind.from_pretrained(tuned.folder / "declarer") for kind in (AutoTokenizer, AutoModelForSeq2SeqLM)
    )
    [ids] = model.generate(**tokenizer("is it red?", return_tensors="pt"))
    assert tokenizer.decode(ids, skip_special_tokens=True) == MASK


def test_the_command_declares_with_it(tuned):
    result = forked(
        "mmf-dpt", "declare", "--model", tuned.folder / "declarer", stdin="WHAT is on the table?\n\nIs it red?"
    )
    assert (result.stdout, result.stderr) == ("the [MASK] is on the table.\n\n[MASK]\n", "")


def test_each_distinct_question_is_declared_once_and_bad_outputs_go_to_the_rules(tuned, gqa, monkeypatch, capsys):
    asked, encode = [], t5.T5Text.questions
    monkeypatch.setattr(column, "QUESTIONS_AT_A_TIME", 2)
    monkeypatch.setattr(t5.T5Text, "questions", lambda text, batch: asked.extend(batch) or encode(text, batch))
    outputs = iter(["none", "[MASK] [MASK]", *["own [MASK]"] * 3])
    monkeypatch.setattr(t5.T5Text, "declarations", lambda _, ids: [next(outputs) for _ in ids])
    for _ in range(2):
        table = column.declaration_table(
            Gqa(gqa).questions(["val"]), load_declarer(str(tuned.folder / "declarer")), "val"
        )
    assert len(asked) == len(set(asked)) == 4
    assert table.arrow["declaration"].to_pylist()[:3] == ["own [MASK]", "the [MASK] is on the table.", MASK]
    assert capsys.readouterr().err.count("For 2 of 4 questions") == 1


def test_a_config_switch_picks_it(tuned, run, monkeypatch):
    monkeypatch.setattr(t5.T5Text, "declarations", lambda _, ids: ["big [MASK]"] * len(ids))
    monkeypatch.setattr("mmf_dpt.plugins.trainer.inference.show_table", lambda _, __, rows: shown.extend(rows))
    shown = []
    run(f"model_config.dpt.declarer={tuned.folder / 'declarer'}", "evaluation.examples=1", "run_type=test")
    assert shown[0][1] == "big [MASK]"


def test_what_is_no_declarer_is_explained(tuned, weights, bert):
    cases = {tuned.folder: "leaves its T5 in declarer/", weights["t5"]: "not been trained to declare"}
    for source, message in cases.items():
        with pytest.raises(UserError, match=message):
            load_declarer(str(source))
    with pytest.raises(UserError, match="T5"):
        load_declarer(str(bert))(["Is it?"])


def test_a_data_workers_t5_stays_on_the_cpu(tuned, monkeypatch):
    """A forked process cannot use CUDA."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    processor = DeclarerProcessor({"model": str(tuned.folder / "declarer")})
    assert processor.declarer._model.device.type == "cpu"


def test_a_processor_travels_to_a_worker_without_its_t5(tuned):
    processor = DeclarerProcessor({"model": str(tuned.folder / "declarer")})
    declared = processor({"text": "What is on the table?"})
    pickled = pickle.dumps(processor)
    assert b"T5ForConditionalGeneration" not in pickled
    assert pickle.loads(pickled)({"text": "What is on the table?"}) == declared
