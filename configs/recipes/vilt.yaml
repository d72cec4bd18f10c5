# ViLT, with its authors' settings for VQA.
model_config:
  dpt:
    head_dropout: 0.1
    head_lr_factor: 10.0
    backbone: {type: vilt}

optimizer:
  params: {lr: 1.0e-4, weight_decay: 0.01}
scheduler:
  params: {warmup: 0.1}
training:
  batch_size: 32
  update_frequency: 8
  max_epochs: 10
  checkpoint_interval: 5000
