# model_config.dpt.backbone, with `type: vilt`. vinvl.yaml describes the other options.

# A ViLT on the hub or in a folder, its authors' .ckpt file, or MMF's checkpoint file of one.
weights: ${oc.env:VILT_WEIGHTS,dandelin/vilt-b32-mlm}
tokenizer: null
layers: null
# The published weights have no more positions than this.
max_text_length: 40
# Photos are scaled to this many pixels, but their longer side to at most 1333/800 of it.
shorter_side: 384
dropout: 0.1
attention_dropout: 0.0
freeze_words: false
