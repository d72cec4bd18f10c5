# DPT on BLIP, from questions and photos alone.
model_config:
  dpt:
    # The best on held-out data, though within the noise (docs/results.md). mlm_itm adds verification.
    task: mlm
    candidates: 4
    training_candidates: 2
    head_dropout: 0.1
    head_lr_factor: 10.0
    backbone: {type: blip}
    # With gap.prior=grounder.
    gap:
      grounder: ${oc.env:GROUNDER_DIR,projects/gap/gqa_grounder_patches.yaml}

optimizer:
  params: {lr: 3.0e-5, weight_decay: 0.05}
scheduler:
  params: {warmup: 0.05}
training:
  batch_size: 32
