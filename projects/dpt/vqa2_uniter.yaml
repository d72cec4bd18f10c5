# VQA_DIR=DIR UNITER_WEIGHTS=FILE mmf_run config=projects/dpt/vqa2_uniter.yaml
#
# DPT on UNITER for VQA v2, with its authors' settings. With `mmf-dpt sweep`, UNITER's rows of table 3.
model: dpt
datasets: dpt_vqa2

model_config:
  dpt:
    head_dropout: 0.1
    head_lr_factor: 10.0
    backbone: {type: uniter}

dataset_config:
  dpt_vqa2: {max_regions: 100}

optimizer:
  params: {lr: 8.0e-5, betas: [0.9, 0.98], weight_decay: 0.01}
scheduler:
  params: {warmup: 0.1}
training:
  # UNITER counts its batch as 5 x 5,120 tokens on each of 4 GPUs. 64 questions of 80 tokens and regions fill 5,120.
  batch_size: 64
  update_frequency: 20
  max_updates: 6000
  max_grad_l2_norm: 2.0
