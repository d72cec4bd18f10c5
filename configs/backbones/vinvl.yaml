# model_config.dpt.backbone, with `type: vinvl`. The other backbones' files describe only what differs from this one.

# A VinVL or Oscar checkpoint folder, MMF's checkpoint file of one, or any BERT in a folder or on the hub.
weights: ${oc.env:VINVL_DIR,google-bert/bert-base-uncased}
# A folder or hub model. null: that of the weights, or bert-base-uncased's if they are a bare file.
tokenizer: null
# Use only the first so many layers; null is all.
layers: null
# text: as VinVL, a second segment. links: words are told which tags match them. none.
tags: text
# Tokens of prompt and tags together. A limit only: nothing is padded to it.
max_text_length: 165
dropout: 0.3
attention_dropout: 0.1
freeze_words: false
# A factor on the region features. Below 1 they are learned from more slowly, and overfit less.
feature_scale: 1.0
# Say so if the weights have never seen an image.
notice_if_text_only: true
