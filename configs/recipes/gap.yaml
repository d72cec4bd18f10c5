# The settings of the GAP supplement's section 5.2, on UpDn.
model: dpt

model_config:
  dpt:
    task: baseline
    mlm_head: dpt_classifier
    head_dropout: 0.5
    gap: {prior: grounder}
    backbone: {type: updn}

optimizer:
  type: Adam
  params: {lr: 1.0e-4, weight_decay: 0.0}
# One epoch of warm-up. The supplement does not give its length.
scheduler:
  params: {shape: constant, warmup: 0.04}
training:
  batch_size: 64
  max_epochs: 25
  evaluation_interval: null
  checkpoint_interval: 10000

evaluation:
  metrics: [dpt_accuracy]

sweep:
  variants: [plain, uniform, gap]
