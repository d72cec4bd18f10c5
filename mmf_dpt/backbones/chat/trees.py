"""Reading many texts after one image's prefix.

All that is read after an image forms a tree: questions branch from the image, and answers from their question. A pass
packs only the tree's new tokens, and each attends to the tokens on its own path.

Shape letters: S tokens of a prefix, K new tokens, N texts, H hidden size.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from mmf_dpt.backbones.chat.prefixes import CachedPrefix, PhotoPrefix, Tokens, token_positions
from mmf_dpt.console import notice
from mmf_dpt.modules.shared_attention import KeysValues

Text = tuple[int, Tokens]  # An image's index, and the tokens that follow its prefix.

TREE_ATTENTION = "mmf_dpt_tree"
TOKENS_IN_A_BLOCK = {"cpu": 48, "cuda": 1024}


@dataclass(frozen=True)
class Tree:
    """One image's prefix, and the language model's last state [H] after each text that was read and its beginnings."""

    prefix: PhotoPrefix | CachedPrefix
    mean: Tensor  # [H]: of the prefix's embeddings
    length: int  # S
    next_position: int
    states: Mapping[Tokens, Tensor] = field(default_factory=dict)
    memory: Mapping[int, KeysValues] = field(default_factory=dict)  # By layer: the prefix's, and then as in `states`.

    def unread(self, texts: Sequence[Tokens]) -> list[Tokens]:
        """The beginnings of `texts` that have no state yet, each after its own beginnings."""
        beginnings = (text[:length] for text in texts for length in range(1, len(text) + 1))
        return [beginning for beginning in dict.fromkeys(beginnings) if beginning not in self.states]


class Reader:
    """The plain path: each text is a forward pass of its own, from its image on."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model

    def start(self, prefix: PhotoPrefix | CachedPrefix) -> Tree:
        inputs = prefix.decoder_inputs(self.model)
        embedded = inputs["inputs_embeds"][0]
        next_position = int(token_positions(inputs).max()) + 1
        return Tree(prefix, embedded.float().mean(0), len(embedded), next_position, memory=self._memory(inputs))

    def read(self, trees: Sequence[Tree], texts: Sequence[Text]) -> tuple[list[Tree], Tensor]:
        """The trees with `texts` in them, and the state [N, H] after each text."""
        by_image: list[list[Tokens]] = [[] for _ in trees]
        for image, tokens in texts:
            by_image[image].append(tokens)
        unread = {image: tree.unread(by_image[image]) for image, tree in enumerate(trees)}
        growing = [image for image, new in unread.items() if new]
        grown = list(trees)
        if growing:
            new_trees = self._grow([trees[image] for image in growing], [unread[image] for image in growing])
            for image, tree in zip(growing, new_trees, strict=True):
                grown[image] = tree
        return grown, torch.stack([grown[image].states[tokens] for image, tokens in texts])

    def _memory(self, decoder_inputs: Mapping[str, Any]) -> dict[int, KeysValues]:
        return {}

    def _grow(self, trees: Sequence[Tree], unread: Sequence[Sequence[Tokens]]) -> Iterator[Tree]:
        for tree, texts in zip(trees, unread, strict=True):
            states = dict(tree.states)
            for text in sorted(texts, key=len, reverse=True):
                if text not in states:
                    output = self.model.get_decoder()(**tree.prefix.decoder_inputs(self.model, text))
                    own = output.last_hidden_state[0, -len(text) :]
                    states |= {text[:length]: state for length, state in enumerate(own, 1)}
            yield replace(tree, states=states)


@dataclass(frozen=True)
class Block:
    """Q new tokens that stand together, and the A tokens of the tree that any of them attends to."""

    places: Tensor  # [A]: in the tree's memory
    visible: Tensor  # [Q, A]
    distances: Tensor  # [Q, A]: along the path

    def mask(self, sliding_window: int | None) -> Tensor:
        """[1, 1, Q, A]: what each new token attends to."""
        visible = self.visible if sliding_window is None else self.visible & (self.distances < sliding_window)
        return visible[None, None]


class Growth:
    """The new tokens that one pass adds to a `tree`: the last one of each of the `texts`.

    They attend in blocks, each to its own paths, so that the work does not grow with the square of the questions.
    """

    def __init__(self, tree: Tree, texts: Sequence[Tokens]) -> None:
        self.tree = tree
        self.texts = texts
        self.memory: dict[int, KeysValues] = {}
        self._places = {text: place for place, text in enumerate([*tree.states, *texts], tree.length)}
        self._depths = np.array([*range(tree.length), *(tree.length + len(text) - 1 for text in self._places)])
        size = TOKENS_IN_A_BLOCK.get(tree.mean.device.type, len(texts))
        self.blocks = [self._block(texts[start : start + size]) for start in range(0, len(texts), size)]

    def _block(self, texts: Sequence[Tokens]) -> Block:
        visible = np.zeros((len(texts), len(self._depths)), bool)
        visible[:, : self.tree.length] = True
        for row, text in zip(visible, texts, strict=True):
            row[[self._places[text[:length]] for length in range(1, len(text) + 1)]] = True
        places = np.flatnonzero(visible.any(0))
        own_depths = self._depths[[self._places[text] for text in texts]]
        distances = own_depths[:, None] - self._depths[places]
        arrays = (places, visible.take(places, axis=1), distances)
        return Block(*(torch.from_numpy(array).to(self.tree.mean.device) for array in arrays))


def _tree_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    prefix_memory: dict[int, KeysValues] | None = None,
    growths: Sequence[Growth] = (),
    **settings: Any,
) -> tuple[Tensor, None]:
    """transformers' own attention, which fills a `prefix_memory`, or else runs once for each of the `growths`.

    A memory keeps its first entry, as gradient checkpointing runs a layer again.
    """
    attend = AttentionInterface()["sdpa"]
    layer: Any = module.layer_idx
    if prefix_memory is not None:
        prefix_memory.setdefault(layer, KeysValues(key, value))
    if not growths:
        return attend(module, query, key, value, attention_mask, **settings)
    sizes = [len(growth.texts) for growth in growths]
    parts = (tensor.split(sizes, dim=2) for tensor in (query, key, value))
    contexts = []
    for growth, queries, keys, values in zip(growths, *parts, strict=True):
        memory = growth.tree.memory[layer].followed_by(KeysValues(keys, values))
        growth.memory.setdefault(layer, memory)
        by_block = queries.split([len(block.visible) for block in growth.blocks], dim=2)
        for block, block_queries in zip(growth.blocks, by_block, strict=True):
            seen = memory.at(block.places)
            mask = block.mask(settings.get("sliding_window"))
            contexts.append(attend(module, block_queries, seen.keys, seen.values, mask, **settings)[0])
    return torch.cat(contexts, dim=1), None


AttentionInterface.register(TREE_ATTENTION, _tree_attention)
AttentionMaskInterface.register(TREE_ATTENTION, AttentionMaskInterface()["sdpa"])


class SharingReader(Reader):
    """Computes each token of a tree once. The language model's attention must be TREE_ATTENTION."""

    def _memory(self, decoder_inputs: Mapping[str, Any]) -> dict[int, KeysValues]:
        memory: dict[int, KeysValues] = {}
        self.model.get_decoder()(**decoder_inputs, prefix_memory=memory)
        return memory

    def _grow(self, trees: Sequence[Tree], unread: Sequence[Sequence[Tokens]]) -> Iterator[Tree]:
        growths = [Growth(tree, texts) for tree, texts in zip(trees, unread, strict=True)]
        ids = [text[-1] for texts in unread for text in texts]
        positions = [growth.tree.next_position + len(text) - 1 for growth in growths for text in growth.texts]
        device = self.model.device
        output = self.model.get_decoder()(
            input_ids=torch.tensor([ids], device=device),
            position_ids=torch.tensor([positions], device=device),
            attention_mask=torch.ones(1, 1, 1, 1, dtype=torch.bool, device=device),  # So that it builds none.
            use_cache=False,
            growths=growths,
        )
        by_tree = output.last_hidden_state[0].split([len(texts) for texts in unread])
        for growth, states in zip(growths, by_tree, strict=True):
            new_states = dict(zip(growth.texts, states, strict=True))
            yield replace(growth.tree, states={**growth.tree.states, **new_states}, memory=growth.memory)


TRIAL_PREFIX = (20, 21, 22)
TRIAL_TEXTS = [(0, (23, 24, 25)), (0, (23, 26))]


def _trial(reader: Reader) -> tuple[Tree, Tensor]:
    """The tree and the states of two texts that share a beginning, after a prefix without an image."""
    ids = torch.tensor([TRIAL_PREFIX])
    tree = reader.start(PhotoPrefix({"input_ids": ids, "attention_mask": torch.ones_like(ids)}))
    return tree, reader.read([tree], TRIAL_TEXTS)[1]


def agree(ours: Tensor, theirs: Tensor) -> bool:
    tolerance = 1e-4 if theirs.dtype == torch.float32 else 0.05
    return bool((ours - theirs).float().norm() <= tolerance * theirs.float().norm())


@torch.no_grad()
def choose_reader(model: PreTrainedModel) -> Reader:
    """One that shares prefixes, if all layers are self-attention and a trial gives the plain path's states."""
    decoder = model.get_decoder()
    _, expected = _trial(Reader(model))
    usual_attention = decoder.get_correct_attn_implementation(None)
    decoder.set_attn_implementation(TREE_ATTENTION)
    with suppress(TypeError, ValueError, AttributeError, KeyError):  # Layers that do not take what sharing passes.
        tree, states = _trial(SharingReader(model))
        if len(tree.memory) == decoder.config.num_hidden_layers and agree(states, expected):
            return SharingReader(model)
    decoder.set_attn_implementation(usual_attention)
    notice("This model's layers cannot share an image's work exactly, so each text takes a whole pass.")
    return Reader(model)
