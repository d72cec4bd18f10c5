# model_config.dpt.backbone, with `type: blip`.

# A BlipForQuestionAnswering on the hub or in a folder. These were tuned on VQA v2 and on Visual Genome's questions.
weights: ${oc.env:BLIP_WEIGHTS,Salesforce/blip-vqa-base}
# Photos are scaled to a square of this side. null: the one that the weights were trained on.
image_size: null
# cached: frozen, and run once for each photo. frozen: run for every batch, where the cache would not fit. tuned.
tower: cached
# How many of the upper layers of the encoder and of the decoder train. null is all, with the position embeddings.
tuned_layers: 6
# Above 0, those layers train only through LoRA of this rank, on any of query, key, value and dense.
lora_rank: 0
lora_targets: [query, value]
# The adapters are scaled by this over their rank. null is twice the rank.
lora_alpha: null
freeze_words: true
# true: p1 is the likelihood by BLIP's own decoder. false: p1 comes from `mlm_head`, which starts untrained.
decoder: true
# The layer, from 1, whose attention to the image GAP refines and pictures show.
# null: two thirds of the way up, or the lowest that trains if that is higher.
attention_layer: null
max_text_length: 96
dropout: 0.0
