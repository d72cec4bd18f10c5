"""The configs that the MMF in use ships for answering, and the sizes that make each of them tiny."""

from pathlib import Path

import yaml
from omegaconf import OmegaConf

from mmf_dpt.mmf_compat.locate import find_host
from mmf_dpt.shipped import SHIPPED_ROOT
from tests.support import tiny
from tests.support.zoo import ANSWERS, layout

PRESETS = sorted(path.stem for path in SHIPPED_ROOT.glob("configs/adapters/*.yaml"))
DATASETS = ("vqa2", "gqa", "vizwiz")
PRETRAINING = ("masked", "pretrain")
REGIONS = 2

QUIET = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
BERT = {**tiny.SIZES, **QUIET, "vocab_size": len(tiny.VOCABULARY), "max_position_embeddings": 64}
VILBERT = {"v_feature_size": 10, "v_hidden_size": 16, "v_num_hidden_layers": 1, "v_num_attention_heads": 2}
VILBERT |= {"v_intermediate_size": 16, "bi_hidden_size": 24, "bi_num_attention_heads": 2, "bi_intermediate_size": 16}
VILBERT |= {"v_biattention_id": [0], "t_biattention_id": [1]}


def shipped_configs():
    """Each as MMF names it, with its model and dataset."""
    root = find_host() / "mmf"
    found = []
    for path in sorted((root / "projects").resolve().rglob("*.yaml")):
        name = Path("projects", path.relative_to((root / "projects").resolve()))
        models = [part for part in name.parts if part in PRESETS]
        if models and name.parent.name in DATASETS and not name.stem.startswith(PRETRAINING):
            found.append((name.as_posix(), models[0], name.parent.name))
    return found


def model_sizes(model, bert, vit):
    """What makes `model` tiny, where its config does not set those sizes in a list."""
    named = {"bert_model_name": str(bert)}
    head = {"in_dim": 32, "hidden_size": 32}
    image_encoder = {"pretrained_model_name": str(vit), "image_size": [32, 32], "hidden_dim": 32}
    return {
        "visual_bert": {**named, **BERT, "visual_embedding_dim": 10},
        "vilbert": {**named, **BERT, **VILBERT},
        "lxmert": {**named, **BERT, "visual_feat_dim": 10, "l_layers": 1, "x_layers": 1, "r_layers": 1},
        "mmbt": {
            **named,
            "text_encoder": {"params": tiny.SIZES},
            "modal_encoder": {"params": {"pretrained": False}},
        },
        "mmf_transformer": {"transformer_base": str(bert)},
        "uniter": {
            **named,
            "img_dim": 10,
            "hidden_size": 32,
            "heads": {"vqa2": head},
            "text_embeddings": {"vocab_size": len(tiny.VOCABULARY)},
        },
        "vinvl": {**named, "img_feature_dim": 16, "heads": {"mlp": {**head, "num_labels": len(ANSWERS)}}},
        "vilt": {
            "text_embeddings": {**named, "hidden_size": 32, "hidden_dim": 32, "max_position_embeddings": 64},
            "image_encoder": {"params": image_encoder},
        },
    }[model]


def shrunk(section, bert):
    """A copy of a model's or a dataset's section, with tiny sizes and the tiny BERT's tokenizer in any list too."""
    if isinstance(section, list):
        return [shrunk(item, bert) for item in section]
    if not isinstance(section, dict):
        return section
    sizes = {"num_labels": len(ANSWERS), "in_dim": 32, "hidden_size": 32, "size": [32, 32], "max_seq_length": 16}
    sizes |= {"max_features": REGIONS, "pretrained": False, "from_pretrained": str(bert)}
    copy = {key: sizes.get(key, shrunk(value, bert)) for key, value in section.items()}
    if "tokenizer_config" in copy:
        copy["tokenizer_config"]["type"] = str(bert)
    return copy


def write_tiny_config(path, whole, includes, bert, vit):
    """A file that has `includes`, whose `whole` config is known, and changes only sizes."""
    model, dataset = whole.model, whole.datasets
    sections = {name: OmegaConf.to_container(whole[name], resolve=True) for name in ("model_config", "dataset_config")}
    own_model = OmegaConf.merge(shrunk(sections["model_config"][model], bert), model_sizes(model, bert, vit))
    data = shrunk(sections["dataset_config"][dataset], bert)
    config = {
        "includes": includes,
        "model_config": {model: OmegaConf.to_container(own_model)},
        "dataset_config": {dataset: {key: data[key] for key in ("processors", "max_features")}},
        "training": {"batch_size": 8, "max_updates": 2, "num_workers": 0},
    }
    if model == "vinvl":  # Its config is for a dataset that wraps vqa2.
        text = shrunk(sections["dataset_config"]["vinvl"]["processors"]["text_processor"], bert)
        text["params"]["max_seq_length"] = 16
        config["dataset_config"]["vinvl"] = {"processors": {"text_processor": text}}
        config["dataset_config"]["vqa2"]["processors"]["text_processor"] = text
    path.write_text(yaml.safe_dump(config))
    return path


def link_files(whole, zoo, data_dir):
    """Give `data_dir` the tiny `zoo`'s files under every name that the config `whole` reads."""
    section = whole.dataset_config[whole.datasets]
    vocabulary = section.processors.answer_processor.params.vocab_file
    links = {vocabulary: vocabulary}
    for role in ("val", "test", "train"):
        imdb, features, photos, _ = layout(whole.datasets, role)
        for kind, source in {"annotations": imdb, "features": features, "images": photos}.items():
            for name in section.get(kind, {}).get(role, ()):
                links.setdefault(name, source)
    for name, source in links.items():
        link = data_dir / "datasets" / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(zoo / "datasets" / source)
