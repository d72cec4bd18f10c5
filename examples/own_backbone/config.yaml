# mmf_run config=examples/own_backbone/config.yaml
#
# DPT on a backbone from outside the package, on easy-VQA. Run it from the folder that holds examples/.
model: dpt
datasets: dpt_easy_vqa
env:
  user_dir: examples/own_backbone

model_config:
  dpt:
    candidates: 4
    training_candidates: 1
    head_dropout: 0.0
    backbone: {type: conv_gru}

optimizer:
  params: {lr: 3.0e-3}
scheduler:
  params: {warmup: 0.1}
training:
  max_updates: 600
  num_workers: 0
evaluation:
  examples: 8
