# model_config.dpt.backbone, with `type: conv_gru`.

# A folder or hub model with a tokenizer that has [CLS], [SEP] and [MASK].
tokenizer: sentence-transformers/all-MiniLM-L6-v2
max_text_length: 48
# Photos are scaled to a square of this side. The grid has a cell for every 16 pixels.
image_size: 64
hidden_size: 96
