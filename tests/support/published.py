"""Random weights as transformers saves them, and helpers to move them into other layouts."""

import torch
from transformers import (
    BertTokenizer,
    BlipConfig,
    BlipForQuestionAnswering,
    LxmertConfig,
    LxmertForPreTraining,
    T5Config,
    T5ForConditionalGeneration,
    T5Tokenizer,
    ViltConfig,
    ViltForMaskedLM,
)

from tests.support.tiny import FEATURE_SIZE, SIZES, VOCABULARY, write_vocabulary


def shaken(model):
    """Fresh norms and biases are all ones and zeros, which would hide a mix-up of them."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.2
    return model.eval()


def renamed(tensors, renames):
    """The first of `renames` that a key starts with applies."""
    starts = {key: next((old for old in renames if key.startswith(old)), "") for key in tensors}
    return {renames.get(old, "") + key.removeprefix(old): tensors[key] for key, old in starts.items()}


def head_outputs(backbone, output):
    heads = backbone.pretrained_heads()
    return heads.mlm(output.states[:, 0]), heads.itm(output.pooled).sigmoid()


def tiny_vilt(**changes):
    sizes = {**SIZES, "image_size": 32, "patch_size": 8, "max_position_embeddings": 40, "tie_word_embeddings": False}
    torch.manual_seed(0)
    return shaken(ViltForMaskedLM(ViltConfig(vocab_size=len(VOCABULARY), **sizes | changes)))


def write_vilt(folder):
    write_vocabulary(folder)
    tiny_vilt().save_pretrained(folder)
    return folder


def write_lxmert(folder):
    write_vocabulary(folder)
    sizes = {key: value for key, value in SIZES.items() if key != "num_hidden_layers"}
    layers = {
        "l_layers": 2,
        "r_layers": 1,
        "x_layers": 2,
        "num_qa_labels": 3,
        "num_object_labels": 3,
        "num_attr_labels": 3,
    }
    config = LxmertConfig(vocab_size=len(VOCABULARY), visual_feat_dim=FEATURE_SIZE, **sizes, **layers)
    torch.manual_seed(0)
    shaken(LxmertForPreTraining(config)).save_pretrained(folder)
    return folder


def write_t5(folder):
    words = [word for word in VOCABULARY if word.isalpha()]
    pieces = ["<pad>", "</s>", "<unk>", *"\u2581.?", *(f"\u2581{word}" for word in words), "<extra_id_0>"]
    tokenizer = T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=1)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4, "decoder_start_token_id": 0}
    torch.manual_seed(0)
    T5ForConditionalGeneration(T5Config(vocab_size=len(pieces) + 2, **sizes)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def write_blip(folder):
    """As in the real one, the model has two tokens more than the tokenizer, and the decoder starts with the first."""
    size = len(VOCABULARY)
    text = {**SIZES, "vocab_size": size + 2, "bos_token_id": size, "sep_token_id": VOCABULARY.index("[SEP]")}
    vision = {**SIZES, "image_size": 32, "patch_size": 8}
    torch.manual_seed(0)
    shaken(BlipForQuestionAnswering(BlipConfig(text_config=text, vision_config=vision))).save_pretrained(folder)
    write_vocabulary(folder)
    BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    return folder
