# model_config.dpt.backbone, with `type: uniter`. vinvl.yaml describes the other options.

# UNITER's or VILLA's .pt file, MMF's checkpoint file of either, or any BERT in a folder or on the hub.
weights: ${oc.env:UNITER_WEIGHTS,google-bert/bert-base-cased}
# null: that of the weights, or bert-base-cased's if they are a bare file.
tokenizer: null
layers: null
max_text_length: 60
dropout: 0.1
attention_dropout: 0.1
freeze_words: false
notice_if_text_only: true
