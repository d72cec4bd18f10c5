# DPT on a chat model, from questions and photos alone.
model_config:
  dpt:
    # p1 alone. mlm_itm adds verification (docs/results.md).
    task: baseline
    itm_head: dpt_itm_pretrained
    candidates: 4
    training_candidates: 2
    backbone: {type: vlm}

optimizer:
  params: {lr: 3.0e-4, weight_decay: 0.0}
scheduler:
  params: {warmup: 0.05}
training:
  batch_size: 32
