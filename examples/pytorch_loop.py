"""DPT and GAP in a plain PyTorch loop, with no MMF: python examples/pytorch_loop.py

It trains a small model on easy-VQA's coloured shapes, saves it, loads it again, and answers.
"""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import easy_vqa
import numpy as np
import torch
from PIL import Image

from mmf_dpt import Answerer, Example, Regions, build_grounder, build_model, grounder_batch, save_model

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CROP_SIDE = 8
BATCH_SIZE = 32
GROUNDER_UPDATES, UPDATES = 50, 300
LEARNING_RATE = 5e-4
TEST_QUESTIONS = 1000

# The options of `model_config.dpt`. Those that are left out have their defaults.
OPTIONS = {
    "candidates": 4,
    "training_candidates": 1,
    "head_dropout": 0.0,
    "backbone": {
        "type": "vinvl",
        "weights": ENCODER,
        "layers": 2,
        "dropout": 0.0,
        "attention_dropout": 0.0,
        "freeze_words": True,
        "notice_if_text_only": False,
    },
}


def find_regions(path: str) -> Regions:
    """In place of a detector: the whole picture and the box around its shape, each with its pixels as features."""
    picture = Image.open(path).convert("RGB")
    pixels = np.asarray(picture)
    background = np.median(pixels, axis=(0, 1))
    whole = (0, 0, picture.width, picture.height)
    shape = Image.fromarray((pixels != background).any(axis=-1)).getbbox() or whole
    crops = [np.asarray(picture.crop(box).resize((CROP_SIDE, CROP_SIDE))) for box in (whole, shape)]
    features = np.stack(crops).reshape(2, -1) / 127.5 - 1
    return Regions(path, features, np.array([whole, shape], np.float32), picture.width, picture.height)


def read_split(questions: tuple[list[str], list[str], list[int]], paths: dict[int, str]) -> list[Example]:
    """One of easy-VQA's splits as examples."""
    regions = {image: find_regions(path) for image, path in paths.items()}
    return [Example(regions[image], question, answer) for question, answer, image in zip(*questions, strict=True)]


def random_batches(examples: Sequence[Example], count: int) -> Iterator[list[Example]]:
    for _ in range(count):
        yield random.sample(examples, BATCH_SIZE)


def main() -> None:
    random.seed(0)
    torch.manual_seed(0)
    train = read_split(easy_vqa.get_train_questions(), easy_vqa.get_train_image_paths())
    test = read_split(easy_vqa.get_test_questions(), easy_vqa.get_test_image_paths())[:TEST_QUESTIONS]

    # GAP's grounder learns which regions a question's words name. It needs no answers.
    grounder = build_grounder(train, {"weights": ENCODER})
    optimizer = torch.optim.Adam(grounder.parameters(), lr=1e-3)
    for examples in random_batches(train, GROUNDER_UPDATES):
        loss = grounder(grounder_batch(grounder, examples))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    # DPT on the backbone, whose attention GAP refines with the grounder's prior.
    model = build_model(easy_vqa.get_answers(), OPTIONS, feature_size=3 * CROP_SIDE**2, grounder=grounder)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(model.parameter_groups(LEARNING_RATE), lr=LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=UPDATES, pct_start=0.1)
    for update, examples in enumerate(random_batches(train, UPDATES), 1):
        losses = model(model.batch(examples))
        optimizer.zero_grad()
        (losses["dpt_mlm"] + losses["dpt_itm"]).backward()
        optimizer.step()
        schedule.step()
        if update % 50 == 0:
            print(f"Update {update}: MLM loss {losses['dpt_mlm']:.3f}, ITM loss {losses['dpt_itm']:.3f}")

    with TemporaryDirectory() as folder:
        save_model(model, Path(folder, "model"))
        answerer = Answerer.load(Path(folder, "model"))
        answers = answerer([example.image for example in test], [example.question for example in test])

    for answer in answers[:4]:
        print(f"{answer.question}  {answer.declaration}  ->  {answer.answer}")
    right = sum(answer.answer == example.answer for answer, example in zip(answers, test, strict=True))
    print(f"Accuracy on {len(test):,} test questions: {100 * right / len(test):.1f}%")


if __name__ == "__main__":
    main()
