# model_config.dpt.backbone, with `type: updn`. The files of mac and ban describe only what differs from this one.

# GloVe's text file, such as glove.6B.300d.txt, and how many of its words to take, the commonest first.
glove: ${oc.env:GLOVE_FILE,null}
glove_words: 100000
# Without GloVe, the BERT whose word vectors and tokenizer are taken. `tokenizer` is as in vinvl.yaml.
weights: google-bert/bert-base-uncased
tokenizer: null
hidden_size: 512
# A limit only, above the longest question of GQA and VQA with its declaration: nothing is padded to it.
max_text_length: 128
dropout: 0.2
freeze_words: false
