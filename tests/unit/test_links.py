from types import SimpleNamespace

import torch
from torch.testing import assert_close

from mmf_dpt.backbones.links import TagLinks


def test_words_learn_whether_and_where_they_are_tagged():
    """Three unrelated words: the first is region 1's tag, the second a tag with no region, the third no tag."""
    links = TagLinks(hidden_size=7).requires_grad_(False)
    links.to_tokens.weight.copy_(torch.eye(7))
    links.to_regions.weight.fill_(1)
    words = torch.eye(4)
    boxes = torch.tensor([[[0, 0, 1, 1, 1, 1], [0.8, 0.3, 0.9, 0.7, 0.1, 0.4]]])
    to_tokens, to_regions = links(
        SimpleNamespace(word_index=torch.tensor([[0, 1, 2]])),
        words[None, :3],
        tags=words[None, [3, 0, 1, 2]],
        tag_index=torch.tensor([[0, 1, 2, -1]]),
        boxes=boxes,
        mask=torch.tensor([[True, True]]),
    )
    expected = torch.tensor([[1, 1.5, 0, 0.6, 0, -0.9, 0], [1, 0, 0, 0, 0, 0, 0], [0] * 7])
    assert_close(to_tokens[0], expected, atol=1e-3, rtol=0)
    assert to_regions[0, :, 0].tolist() == [0, 1]
