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


START, END, PATCH, VIDEO = SPECIAL[-4:]
NO_THOUGHT = "{{ '<think></think>' if enable_thinking is false else '<think>' }}"


def _template(image, after_role, to_generate=None):
    """`to_generate` follows the role in the generation prompt, where that is not as in a finished turn."""
    parts = f"{{% for part in turn.content %}}{{{{ part.text if part.type == 'text' else '{image}' }}}}{{% endfor %}}"
    turn = f"{{{{ turn.role | capitalize }}}}{after_role}{parts}<end>\n"
    reply = f"{{% if add_generation_prompt %}}Assistant{to_generate or after_role.rstrip(' ')}{{% endif %}}"
    return f"<s>{{% for turn in messages %}}{turn}{{% endfor %}}{reply}"


def _tokenizer(eos_token="<end>", **named_tokens):
    """A byte-level BPE, as most families have."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = [*map(chr, range(33, 127)), "Ġ", "Ċ"]
    trainer = trainers.BpeTrainer(
        vocab_size=300, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([CORPUS], trainer)
    tokens = {"bos_token": "<s>", "eos_token": eos_token, "pad_token": "<pad>", "extra_special_tokens": named_tokens}
    return hub.PreTrainedTokenizerFast(tokenizer_object=backend, **tokens)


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


def _qwen(tokenizer, text, processor_class, config_class, vision, to_generate=None):
    """The number of an image's tokens follows its size, and their positions its rows and columns."""
    images = hub.Qwen2VLImageProcessor(size={"shortest_edge": 256, "longest_edge": 4096}, patch_size=8)
    template = _template("<|vision_start|><|image_pad|><|vision_end|>", "\n", to_generate)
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


def _qwen3_5(tokenizer, text):
    """A layer of linear attention, a switch for thinking, and no end token but the text's, which no turn has."""
    text |= {"layer_types": ["linear_attention", "full_attention"], "head_dim": 32, "eos_token_id": None}
    text |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2}
    vision = {"hidden_size": 16, "intermediate_size": 24, "out_hidden_size": 32, "num_position_embeddings": 16}
    classes = (hub.Qwen3VLProcessor, hub.Qwen3_5Config)
    return _qwen(_tokenizer("<pad>"), text | {"linear_num_value_heads": 2}, *classes, vision, f"\n{NO_THOUGHT}")


def _gemma3(_, text):
    """Its processor overrides its image processor's switch for tiles, to off."""
    tokenizer = _tokenizer(boi_token=START, eoi_token=END, image_token=PATCH)
    images = hub.Gemma3ImageProcessor(size={"height": 32, "width": 32})
    processor = hub.Gemma3Processor(images, tokenizer, chat_template=_template(START, "\n"), image_seq_length=4)
    ids = {f"{name}_token_index": SPECIAL.index(t) for name, t in {"boi": START, "eoi": END, "image": PATCH}.items()}
    text |= {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"], "query_pre_attn_scalar": 4}
    settings = {"mm_tokens_per_image": 4, "tie_word_embeddings": False, "initializer_range": 0.2}
    return processor, hub.Gemma3Config(text_config=text, vision_config=VISION, **settings, **ids)


def _gemma4(_, text):
    """Only its generation prompt turns thinking off. It caps its logits."""
    audio = {"audio_token": "<global-img>", "boa_token": "<image>", "eoa_token": "<end_of_utterance>"}
    tokenizer = _tokenizer(boi_token=START, eoi_token=END, image_token=PATCH, **audio)
    images = hub.Gemma4ImageProcessor(patch_size=8, max_soft_tokens=70, pooling_kernel_size=2)
    parts = (hub.Gemma4AudioFeatureExtractor(), images, tokenizer, hub.Gemma4VideoProcessor())
    processor = hub.Gemma4Processor(*parts, chat_template=_template(PATCH, "\n", f"\n{NO_THOUGHT}"))
    text |= {"layer_types": ["sliding_attention", "full_attention"], "final_logit_softcapping": 3.0}
    text |= {"vocab_size": len(tokenizer), "vocab_size_per_layer_input": len(tokenizer), "global_head_dim": 8}
    vision = {name: value for name, value in VISION.items() if name != "image_size"}
    vision |= {"num_key_value_heads": 2, "head_dim": 8, "pooling_kernel_size": 2, "position_embedding_size": 64}
    ids = {f"{name}_token_id": SPECIAL.index(t) for name, t in {"boi": START, "eoi": END, "image": PATCH}.items()}
    text |= {"hidden_size_per_layer_input": 4}
    return processor, hub.Gemma4Config(text_config=text, vision_config=vision, tie_word_embeddings=False, **ids)


def _internvl(_, text):
    """Its processor overrides its image processor's switch for tiles, to on."""
    tokenizer = _tokenizer(start_image_token=START, end_image_token=END, context_image_token=PATCH, video_token=VIDEO)
    images = hub.GotOcr2ImageProcessor(size={"height": 32, "width": 32})
    processor = hub.InternVLProcessor(images, tokenizer, hub.InternVLVideoProcessor(), 4, _template(PATCH, "\n"))
    vision = VISION | {"image_size": [32, 32], "patch_size": [8, 8]}
    settings = {"image_token_id": SPECIAL.index(PATCH), "image_seq_length": 4, "tie_word_embeddings": False}
    return processor, hub.InternVLConfig(vision_config=vision, text_config=text | {"model_type": "qwen2"}, **settings)


def _onevision(tokenizer, text):
    """A finished turn has a space where the generation prompt has a new line. A photo is always cut into tiles."""
    grid = {"image_grid_pinpoints": [[32, 32], [32, 64], [64, 32]]}
    images = hub.LlavaOnevisionImageProcessor(size={"height": 32, "width": 32}, **grid)
    settings = {"num_image_tokens": 16, "chat_template": _template("<image>\\n", " ", "\n"), "video_token": VIDEO}
    processor = hub.LlavaOnevisionProcessor(images, tokenizer, hub.LlavaOnevisionVideoProcessor(), **settings)
    ids = {"image_token_index": SPECIAL.index("<image>"), "video_token_index": SPECIAL.index(VIDEO)}
    vision = VISION | {"model_type": "siglip_vision_model"}
    return processor, hub.LlavaOnevisionConfig(
        vision_config=vision, text_config=text | {"model_type": "qwen2"}, **grid, **ids
    )


def _mllama(_, text):
    """Its language model is given token ids, and reads the photo by cross-attention."""
    images = hub.MllamaImageProcessor(size={"height": 32, "width": 32})
    processor = hub.MllamaProcessor(images, _tokenizer(image_token=PATCH), _template(PATCH, "\n"))
    vision = {name: value for name, value in VISION.items() if name != "num_attention_heads"}
    vision |= {
        "attention_heads": 2,
        "num_global_layers": 1,
        "intermediate_layers_indices": [0],
        "vision_output_dim": 32,
    }
    text |= {"cross_attention_layers": [1], "num_hidden_layers": 3}
    return processor, hub.MllamaConfig(vision_config=vision, text_config=text, image_token_index=SPECIAL.index(PATCH))


FAMILIES = {"smolvlm": _smolvlm, "llava": _llava, "qwen2": _qwen2, "qwen3": _qwen3, "hybrid": _hybrid}
FAMILIES |= {"qwen3_5": _qwen3_5, "gemma3": _gemma3, "gemma4": _gemma4, "internvl": _internvl}
FAMILIES |= {"onevision": _onevision, "mllama": _mllama}
ON_THE_PLAIN_PATH = ("hybrid", "qwen3_5", "mllama")


def write_chat_model(folder, family):
    """The weights are in several shards."""
    torch.manual_seed(0)
    tokenizer = _tokenizer()
    text = TEXT | {"vocab_size": len(tokenizer), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    processor, config = FAMILIES[family](tokenizer, text)
    model = hub.AutoModelForImageTextToText.from_config(config)
    model.generation_config.eos_token_id = None if family == "qwen3_5" else tokenizer.eos_token_id
    with torch.no_grad():  # As a trained model, it writes no special token but the end, and it reads the photo.
        head = model.get_output_embeddings().weight
        head[[0, 1, *range(3, len(SPECIAL)), *range(len(tokenizer), len(head))]] = 0
        for name, weight in model.named_parameters():
            if name.endswith(("_gate", "mm_input_projection_weight")):
                weight.normal_()
    model.save_pretrained(folder, max_shard_size="60KB")
    processor.save_pretrained(folder)
    return folder


class Reference:
    """One question at a time, on the generation prompt, as the model cards show. Thinking and tiles are off."""

    def __init__(self, weights):
        self.processor = hub.AutoProcessor.from_pretrained(weights)
        self.model = hub.AutoModelForImageTextToText.from_pretrained(weights, dtype="float32")
        switches = ("do_image_splitting", "crop_to_patches")
        self.tiles = {name: False for name in switches if hasattr(self.processor.image_processor, name)}
        template = self.processor.chat_template
        self.thinking = {"enable_thinking": False} if "enable_thinking" in template else {}
        self.end = self.processor.tokenizer.convert_tokens_to_ids(
            "<end>" if "<end>" in template else "<end_of_utterance>"
        )

    def prompt(self, text):
        chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}]
        return self.processor.apply_chat_template(chat, add_generation_prompt=True, **self.thinking)

    def inputs(self, photo, text):
        return self.processor(text=[self.prompt(text)], images=[[photo]], return_tensors="pt", **self.tiles)

    def token_scores(self, photo, text, reply):
        """The log-probability of each token of `reply` and of its end, which `generate` must write."""
        lead = " " if self.prompt(text).endswith(":") else ""
        ids = [*self.processor.tokenizer(lead + reply, add_special_tokens=False)["input_ids"], self.end]
        inputs = self.inputs(photo, text)
        start = inputs["input_ids"].shape[1]
        forced = {"prefix_allowed_tokens_fn": lambda _, so_far: [ids[len(so_far) - start]], "max_new_tokens": len(ids)}
        output = self.model.generate(
            **inputs, **forced, do_sample=False, output_logits=True, return_dict_in_generate=True
        )
        return torch.cat(output.logits).log_softmax(1).gather(1, torch.tensor(ids)[:, None])[:, 0]

    def generate(self, photo, text, *other_ends):
        inputs = self.inputs(photo, text)
        ends = [self.end, *other_ends]
        ids = self.model.generate(**inputs, do_sample=False, max_new_tokens=20, min_new_tokens=1, eos_token_id=ends)
        written = [token for token in ids[0, inputs["input_ids"].shape[1] :].tolist() if token not in ends]
        return self.processor.decode(written, skip_special_tokens=True).strip().removesuffix(".").strip()
