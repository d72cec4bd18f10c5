# The T5 declarer, with the paper's settings.
includes:
- ../trainer.yaml

model_config:
  dpt_t5:
    # A T5 on the hub or in a folder.
    weights: google-t5/t5-small
    dropout: 0.1
    freeze_words: false

optimizer:
  type: Adam
  params:
    lr: 5.0e-5

scheduler:
  type: dpt_fvcore
  params:
    shape: linear
    warmup: 0.0

training:
  batch_size: 4
  lr_scheduler: true
  clip_gradients: true
  # Tokenizing is too quick to need them, and a worker would copy every pair.
  num_workers: 0
  early_stop:
    criteria: ${datasets}/dpt_bleu
    minimize: false

evaluation:
  metrics: [dpt_bleu, dpt_fallbacks]
  examples: 8
