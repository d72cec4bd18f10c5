"""Reading many texts after one image's prefix.

All that is read after an image forms a tree: questions branch from the image, and answers from their question. A pass
packs only the tree's new tokens, and each attends to the tokens on its own path.

Shape letters: S tokens of a prefix, K new tokens, N texts, H hidden size.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from mmf_dpt.backbones.chat.attention import Block, Growth
from mmf_dpt.backbones.chat.prefixes import CachedPrefix, PhotoPrefix, Tokens, embeddings_in, token_positions
from mmf_dpt.modules.shared_attention import KeysValues
from mmf_dpt.sequences import batched

Text = tuple[int, Tokens]  # An image's index, and the tokens that follow its prefix.

TOKENS_IN_A_BLOCK = {"cpu": 48, "cuda": 1024}


@dataclass(frozen=True)
class Tree:
    """One image's prefix, and the language model's last state [H] after each text that was read and its beginnings."""

    mean: Tensor  # [H]: of the prefix's embeddings
    length: int  # S
    next_position: int
    prefix: PhotoPrefix | CachedPrefix | None = None  # The plain path reads it again for each text.
    prefix_memory: Mapping[int, KeysValues] = field(default_factory=dict)  # By layer. All its growths share it.
    states: Mapping[Tokens, Tensor] = field(default_factory=dict)
    memory: Mapping[int, KeysValues] = field(default_factory=dict)  # By layer, of the tokens as in `states`.

    def unread(self, texts: Sequence[Tokens]) -> list[Tokens]:
        """The beginnings of `texts` that have no state yet, each after its own beginnings."""
        beginnings = (text[:length] for text in texts for length in range(1, len(text) + 1))
        return [beginning for beginning in dict.fromkeys(beginnings) if beginning not in self.states]


class Reader:
    """The plain path: each text is a pass of the language model of its own, from its image on."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model

    def start(self, prefix: PhotoPrefix | CachedPrefix) -> Tree:
        return replace(self._root(prefix.decoder_inputs(self.model)), prefix=prefix)

    def _root(self, decoder_inputs: Mapping[str, Any]) -> Tree:
        embedded = embeddings_in(decoder_inputs, self.model)
        next_position = int(token_positions(decoder_inputs, embedded).max()) + 1
        return Tree(embedded.float().mean(0), len(embedded), next_position)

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

    def _grow(self, trees: Sequence[Tree], unread: Sequence[Sequence[Tokens]]) -> Iterator[Tree]:
        for tree, texts in zip(trees, unread, strict=True):
            assert tree.prefix is not None
            states = dict(tree.states)
            for text in sorted(texts, key=len, reverse=True):
                if text not in states:
                    output = self.model.get_decoder()(**tree.prefix.decoder_inputs(self.model, text))
                    own = output.last_hidden_state[0, -len(text) :].clone()  # A view would keep the prefix's too.
                    states |= {text[:length]: state for length, state in enumerate(own, 1)}
            yield replace(tree, states=states)


class SharingReader(Reader):
    """Computes each token of a tree once. The language model's attention must be TREE_ATTENTION."""

    def start(self, prefix: PhotoPrefix | CachedPrefix) -> Tree:
        inputs = prefix.decoder_inputs(self.model)
        memory: dict[int, KeysValues] = {}
        root = self._root(inputs)
        self.model.get_decoder()(**inputs, prefix_memory=memory)
        return replace(root, prefix_memory=memory)

    def _grow(self, trees: Sequence[Tree], unread: Sequence[Sequence[Tokens]]) -> Iterator[Tree]:
        growing = list(zip(trees, unread, strict=True))
        growths = [Growth(_blocks(tree, texts), tree.prefix_memory, tree.memory) for tree, texts in growing]
        ids = [text[-1] for texts in unread for text in texts]
        positions = [tree.next_position + len(text) - 1 for tree, texts in growing for text in texts]
        device = self.model.device
        output = self.model.get_decoder()(
            input_ids=torch.tensor([ids], device=device),
            position_ids=torch.tensor([positions], device=device),
            attention_mask=torch.ones(1, 1, 1, 1, dtype=torch.bool, device=device),  # So that it builds none.
            use_cache=False,
            growths=growths,
        )
        by_tree = output.last_hidden_state[0].split([len(texts) for texts in unread])
        for (tree, texts), growth, states in zip(growing, growths, by_tree, strict=True):
            new_states = dict(zip(texts, states, strict=True))
            yield replace(tree, states={**tree.states, **new_states}, memory=growth.memory)


def _blocks(tree: Tree, texts: Sequence[Tokens]) -> list[Block]:
    """For the last token of each of the new `texts`.

    They attend in blocks, each to its own paths, so that the work does not grow with the square of the questions.
    """
    place_of = {text: place for place, text in enumerate([*tree.states, *texts])}
    depths = np.array([tree.length + len(text) - 1 for text in place_of])
    size = TOKENS_IN_A_BLOCK.get(tree.mean.device.type, len(texts))
    blocks = []
    for own in batched(texts, size):
        is_on_path = np.zeros((len(own), len(place_of)), bool)
        for row, text in zip(is_on_path, own, strict=True):
            row[[place_of[text[:length]] for length in range(1, len(text) + 1)]] = True
        places = np.flatnonzero(is_on_path.any(0))
        visible = np.pad(is_on_path.take(places, axis=1), ((0, 0), (tree.length, 0)), constant_values=True)
        own_depths = depths[[place_of[text] for text in own]]
        distances = own_depths[:, None] - np.concatenate([np.arange(tree.length), depths[places]])
        blocks.append(Block(*(torch.from_numpy(array).to(tree.mean.device) for array in (places, visible, distances))))
    return blocks
