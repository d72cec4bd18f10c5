"""DPT as one would write it on transformers' BERT: every pass whole and padded. It shares no code with our encoder."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import BertModel

from mmf_dpt.backbones.batches import BackboneOutput, RegionBatch, TextBatch
from mmf_dpt.modules.tensors import NO_INDEX

PUBLISHED_POSITIONS = 165, 45


class PlainDpt(nn.Module):
    """With the weights of `dpt`, whose VinVL backbone started from a plain BERT.

    As `published`, attention is eager and text and regions have fixed lengths. Else it is torch's fused kernel, and
    they are padded to the batch's longest.
    """

    def __init__(self, dpt: Any, published: bool) -> None:
        super().__init__()
        options, self.end_id, self.candidates = (
            dpt.backbone.options,
            dpt.backbone.processor.tokenizer.sep_id,
            dpt.candidates,
        )
        self.published, self.longest = published, dpt.backbone.processor.tokenizer.max_length
        self.bert: Any = BertModel.from_pretrained(
            options.weights,
            add_pooling_layer=False,
            num_hidden_layers=len(dpt.backbone.bert.encoder.layer_names()),
            attn_implementation="eager" if published else "sdpa",
            hidden_dropout_prob=options.dropout,
            attention_probs_dropout_prob=options.attention_dropout,
        )
        self.regions, self.mlm_head, self.itm_head = map(
            deepcopy, (dpt.backbone.regions, dpt.scorer.mlm_head, dpt.scorer.itm_head)
        )
        self.dropout = nn.Dropout(options.dropout)
        self.answers = [ids[:length] for ids, length in zip(dpt.answer_ids.tolist(), dpt.answer_lengths, strict=True)]
        self.to(dpt.answer_ids.device)

    def forward(self, prompts: TextBatch, images: RegionBatch) -> tuple[Tensor, Tensor, Tensor]:
        """The MLM scores [B, C], the candidates [B, K] and their matching scores [B, K]."""
        texts, tags = _unpadded(prompts.ids, prompts.mask), _unpadded(images.tags.ids, images.tags.index != NO_INDEX)
        tags = [tags[image] for image in prompts.image_index.tolist()]
        blanks = prompts.output_positions[:, 0].tolist()
        mlm_logits = self._pass(self.mlm_head, texts, tags, prompts, images)
        candidates, matches = mlm_logits.topk(self.candidates).indices, []
        for answers in candidates.T.tolist():
            rows = zip(texts, blanks, answers, strict=True)
            filled = [[*text[:blank], *self.answers[answer], *text[blank + 1 :]] for text, blank, answer in rows]
            matches.append(self._pass(self.itm_head, filled, tags, prompts, images))
        return mlm_logits, candidates, torch.stack(matches, 1)

    def _pass(
        self, head: Any, texts: list[list[int]], tags: list[list[int]], prompts: TextBatch, images: RegionBatch
    ) -> Tensor:
        device, (width, count) = images.mask.device, PUBLISHED_POSITIONS
        tags = [
            own and [*own[: self.longest - len(text) - 1], self.end_id] for text, own in zip(texts, tags, strict=True)
        ]
        rows = [
            torch.tensor([[*text, *own], [0] * len(text) + [1] * len(own), [1] * len(text + own)]).T
            for text, own in zip(texts, tags, strict=True)
        ]
        fields, regions, region_mask = pad_sequence(rows, batch_first=True), self.regions(images), images.mask
        regions, region_mask = regions[prompts.image_index], region_mask[prompts.image_index]
        if self.published:
            fields = nn.functional.pad(fields, (0, 0, 0, width - fields.shape[1]))
            regions = nn.functional.pad(regions, (0, 0, 0, count - regions.shape[1]))
            region_mask = nn.functional.pad(region_mask, (0, count - region_mask.shape[1]))
        ids, segments, mask = fields.to(device).unbind(-1)
        states = torch.cat([self.bert.embeddings(ids, segments), self.dropout(regions)], 1)
        mask = torch.cat([mask.bool(), region_mask], 1)[:, None, None]
        states = self.bert.encoder(states, ~mask * -1e4 if self.published else mask)[0]
        asked, unused = states.take_along_dim(prompts.output_positions[..., None], dim=1), states[:, 0]
        with torch.autocast(device.type, enabled=False):
            return head(BackboneOutput(states[:, 0], asked, unused, unused, unused), prompts, images)


def _unpadded(ids: Tensor, mask: Tensor) -> list[list[int]]:
    return [row[real].tolist() for row, real in zip(ids.cpu(), mask.cpu(), strict=True)]
