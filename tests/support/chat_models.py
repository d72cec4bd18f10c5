"""Tiny chat models of several families with random weights, and transformers' own way to ask one."""

import torch
import transformers as hub
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tests.support import tiny

TEXT = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT |= {"num_key_value_heads": 2, "initializer_range": 0.2, "head_dim": 8}
VISION = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION |= {"image_size": 32, "patch_size": 8}
SPECIAL = ["<pad>", "<s>", "<end>", "<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
SPECIAL += ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
CORPUS = f"{tiny.WORDS} User Assistant Answer with single word or phrase What Is Yes No Red Green Proposed that right"


def _template(image, after_role):
    parts = f"{{% for part in turn.content %}}{{{{ part.text if part.type == 'text' else '{image}' }}}}{{% endfor %}}"
    turn = f"{{{{ turn.role | capitalize }}}}{after_role}{parts}<end>\n"
    reply = f"{{% if add_generation_prompt %}}Assistant{after_role.rstrip(' ')}{{% endif %}}"
    return f"<s>{{% for turn in messages %}}{turn}{{% endfor %}}{reply}"


def _tokenizer():
    """A byte-level BPE, as all three families have."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = [*map(chr, range(33, 127)), "Ġ", "Ċ"]
    trainer = trainers.BpeTrainer(
        vocab_size=300, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([CORPUS], trainer)
    return hub.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="<end>", pad_token="<pad>")


def _smolvlm(tokenizer, text):
    images = hub.Idefics3ImageProcessor(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    processor = hub.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=_template("<image>", ": "))
    settings = {"image_token_id": SPECIAL.index("<image>"), "pad_token_id": 0}
    return processor, hub.Idefics3Config(text_config=text | {"model_type": "llama"}, vision_config=VISION, **settings)


def _llava(tokenizer, text):
    images = hub.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    settings = {"patch_size": 8, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    processor = hub.LlavaProcessor(images, tokenizer, chat_template=_template("<image>\\n", ": "), **settings)
    text = {"model_type": "mistral", "sliding_window": 24} | text  # Shorter than a prompt.
    vision = VISION | {"model_type": "clip_vision_model"}
    return processor, hub.LlavaConfig(
        vision_config=vision, text_config=text, image_token_index=SPECIAL.index("<image>")
    )


def _hybrid(tokenizer, text):
    """One of its layers is a convolution over the tokens."""
    return _llava(tokenizer, text | {"model_type": "lfm2", "layer_types": ["conv", "full_attention"]})


def _qwen(tokenizer, text, processor_class, config_class, vision):
    """The number of an image's tokens follows its size, and their positions its rows and columns."""
    images = hub.Qwen2VLImageProcessor(size={"shortest_edge": 256, "longest_edge": 4096}, patch_size=8)
    template = _template("<|vision_start|><|image_pad|><|vision_end|>", "\n")
    videos = hub.Qwen2VLVideoProcessor()
    processor = processor_class(images, tokenizer, videos, chat_template=template)
    text |= {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}}
    names = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}
    ids = {f"{name}_token_id": SPECIAL.index(f"<|{token}|>") for name, token in names.items()}
    return processor, config_class(
        text_config=text, vision_config=vision | {"depth": 2, "num_heads": 2, "patch_size": 8}, **ids
    )


def _qwen2(tokenizer, text):
    return _qwen(tokenizer, text, hub.Qwen2VLProcessor, hub.Qwen2VLConfig, {"embed_dim": 16, "hidden_size": 32})


def _qwen3(tokenizer, text):
    """Its tower also adds to the states of the language model's first layer."""
    vision = {"hidden_size": 16, "intermediate_size": 24, "out_hidden_size": 32, "deepstack_visual_indexes": [0]}
    return _qwen(tokenizer, text, hub.Qwen3VLProcessor, hub.Qwen3VLConfig, vision | {"num_position_embeddings": 16})


FAMILIES = {"smolvlm": _smolvlm, "llava": _llava, "qwen2": _qwen2, "qwen3": _qwen3, "hybrid": _hybrid}


def write_chat_model(folder, family):
    """The weights are in several shards."""
    torch.manual_seed(0)
    tokenizer = _tokenizer()
    text = TEXT | {"vocab_size": len(tokenizer), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    processor, config = FAMILIES[family](tokenizer, text)
    model = hub.AutoModelForImageTextToText.from_config(config)
    model.generation_config.eos_token_id = tokenizer.eos_token_id
    with torch.no_grad():  # As a trained model, it writes no special token but the end.
        model.get_output_embeddings().weight[[0, 1, *range(3, len(SPECIAL))]] = 0
    model.save_pretrained(folder, max_shard_size="60KB")
    processor.save_pretrained(folder)
    return folder


class Reference:
    """One whole conversation at a time, as the model cards show."""

    def __init__(self, weights):
        self.processor = hub.AutoProcessor.from_pretrained(weights)
        self.model = hub.AutoModelForImageTextToText.from_pretrained(weights, dtype="float32")
        if hasattr(self.processor.image_processor, "do_image_splitting"):
            self.processor.image_processor.do_image_splitting = False

    def inputs(self, photo, text, reply=None):
        chat = [{"role": "user", "content": [{"type": "image", "image": photo}, {"type": "text", "text": text}]}]
        chat += [{"role": "assistant", "content": [{"type": "text", "text": reply}]}] if reply else []
        settings = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
        return self.processor.apply_chat_template(chat, add_generation_prompt=not reply, **settings)

    @torch.no_grad()
    def token_scores(self, photo, text, reply):
        """The log-probability of each token of `reply`, and of the token that ends it."""
        start = self.inputs(photo, text)["input_ids"].shape[1]
        inputs = self.inputs(photo, text, reply)
        ids = inputs["input_ids"][0]
        end = int((ids == self.model.generation_config.eos_token_id).nonzero().max()) + 1
        log_probabilities = self.model(**inputs).logits[0, start - 1 : end - 1].log_softmax(1)
        return log_probabilities.gather(1, ids[start:end, None])[:, 0]

    def generate(self, photo, text):
        inputs = self.inputs(photo, text)
        ids = self.model.generate(**inputs, do_sample=False, max_new_tokens=20)[0, inputs["input_ids"].shape[1] :]
        return self.processor.decode(ids, skip_special_tokens=True).strip().removesuffix(".").strip()
