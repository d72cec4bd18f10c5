# model_config.dpt.backbone, with `type: lxmert`. vinvl.yaml describes the other options.

# An LXMERT on the hub or in a folder.
weights: unc-nlp/lxmert-base-uncased
tokenizer: null
max_text_length: 80
dropout: 0.1
attention_dropout: 0.1
freeze_words: false
