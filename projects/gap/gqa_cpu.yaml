# GQA_DIR=DIR mmf-dpt sweep config=projects/gap/gqa_cpu.yaml
#
# UpDn, plain, with a uniform prior and with GAP, small enough for a laptop and a small part of GQA.
# model_config.dpt.backbone.type=mac, or ban, runs the others. The last epoch is scored, on val and on testdev.
includes:
- gqa_updn.yaml

run_type: train_val_test

model_config:
  dpt:
    head_dropout: 0.2
    backbone:
      weights: sentence-transformers/all-MiniLM-L6-v2
      hidden_size: 128
      freeze_words: true

optimizer:
  params: {lr: 2.0e-3}
scheduler:
  params: {shape: linear, warmup: 0.1}
training:
  max_epochs: 5
  validate: false
  num_workers: 0

evaluation:
  metrics: [dpt_accuracy, dpt_attention]

sweep:
  seeds: [1, 2, 3]
