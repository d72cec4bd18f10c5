# model_config.dpt.backbone, with `type: mac`. updn.yaml describes the other options.

# Of reasoning.
steps: 6
glove: ${oc.env:GLOVE_FILE,null}
glove_words: 100000
weights: google-bert/bert-base-uncased
tokenizer: null
hidden_size: 512
max_text_length: 128
dropout: 0.15
freeze_words: false
