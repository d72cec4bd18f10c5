"""A folder that answers on its own.

config.json        the format version, the model's options, and what its images must be
answers.json
model.safetensors  the trained weights
backbone/          the config, the tokenizer and the weights' shapes of what the backbone started from
declarer/          a T5, if the model has one
grounder/          for GAP: the same of its BERT, and its weights in grounder.safetensors
"""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from mmf_dpt.answering.recipes import Recipe
from mmf_dpt.backbones.checkpoints.pretrained import SHAPES, PretrainedCheckpoint
from mmf_dpt.backbones.tokenizer import Tokenizer
from mmf_dpt.declarations.t5 import T5Declarer
from mmf_dpt.errors import UserError

FORMAT_VERSION = 1
ANSWERS, GROUNDER_WEIGHTS = "answers.json", "grounder/grounder.safetensors"


def write_export(answerer: Any, folder: Path) -> None:
    """It appears whole, and replaces nothing."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} exists already. Name a new folder.")
    try:
        folder.absolute().parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.absolute().parent, prefix=".export") as scratch:
            (partial := Path(scratch, "export")).mkdir()
            _fill(partial, answerer)
            shutil.copytree(partial, folder, dirs_exist_ok=True) if folder.exists() else partial.rename(folder)
    except OSError as error:
        raise UserError(f"Cannot write {folder}: {error.strerror}.") from error


def _fill(folder: Path, answerer: Any) -> None:
    recipe, backbone = answerer.recipe, answerer.model.dpt.backbone
    options = {**recipe.model["backbone"], "weights": "backbone", "tokenizer": "backbone"}
    if options.get("glove"):  # Its words now stand in for a BERT's.
        shape, options["glove"] = backbone.words.weight.shape, None
        sizes = {"vocab_size": shape[0], "max_position_embeddings": backbone.tokenizer.max_length}
        _write_outline(folder / "backbone", sizes, {"embeddings.word_embeddings.weight": shape}, backbone.tokenizer)
    else:
        _outline(folder / "backbone", recipe.model["backbone"]["weights"], backbone.tokenizer)
    has_t5 = isinstance(answerer.declarer, T5Declarer)
    if has_t5:
        answerer.declarer.save(folder / "declarer")
    model = {**recipe.model, "backbone": options, "declarer": "declarer" if has_t5 else "rules"}
    model["gap"] = {**model["gap"], "grounder": "grounder"}
    config = {"format_version": FORMAT_VERSION, "model": model, "images": recipe.images, "precision": recipe.precision}
    if grounder := answerer.grounder:
        _outline(folder / "grounder", grounder.options.weights, grounder.tokenizer)
        _save(grounder, folder / GROUNDER_WEIGHTS)
        config["grounder"] = {**recipe.grounder, "options": {**recipe.grounder["options"], "weights": "grounder"}}
    _save(answerer.model, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    (folder / ANSWERS).write_text(json.dumps(recipe.answers, indent=0))


def _save(module: nn.Module, path: Path) -> None:
    save_file({key: value.cpu().contiguous().clone() for key, value in module.state_dict().items()}, path)


def _outline(folder: Path, source: str, tokenizer: Tokenizer) -> None:
    checkpoint = PretrainedCheckpoint(source)
    _write_outline(
        folder, checkpoint.config, {key: value.shape for key, value in checkpoint.tensors.items()}, tokenizer
    )


def _write_outline(
    folder: Path, config: Mapping[str, Any], shapes: Mapping[str, Sequence[int]], tokenizer: Tokenizer
) -> None:
    tokenizer.save(folder)
    (folder / SHAPES).write_text(json.dumps(shapes))
    if config:
        (folder / "config.json").write_text(json.dumps(config, indent=2))


def is_export(path: Path) -> bool:
    return (path / ANSWERS).is_file() and (path / "config.json").is_file()


def read_export(folder: Path) -> Recipe:
    try:
        config, answers = (json.loads((folder / name).read_bytes()) for name in ("config.json", ANSWERS))
        if config["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} has format {config['format_version']}, which needs a newer mmf-dpt.")
        model, grounder = config["model"], config.get("grounder")
        model["backbone"] |= dict.fromkeys(["weights", "tokenizer"], str(folder / "backbone"))
        if model["declarer"] != "rules":
            model["declarer"] = str(folder / "declarer")
        grounder_weights: dict[str, Tensor] = {}
        if grounder:
            grounder["options"]["weights"] = str(folder / "grounder")
            grounder_weights = load_file(folder / GROUNDER_WEIGHTS)
        weights = load_file(folder / "model.safetensors")
        return Recipe(model, answers, config["images"], config["precision"], weights, grounder, grounder_weights)
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise UserError(f"The export in {folder} is not whole: {error}") from error
