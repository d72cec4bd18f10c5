# DATA_DIR=DIR mmf_run config=projects/dpt/custom_quick.yaml
#
# Your own questions, from the photos alone, with no gradient through BLIP: a fitted head, weighed against it.
model: dpt
datasets: dpt_custom
includes:
- ../../configs/recipes/blip.yaml
- ../../configs/recipes/fitted.yaml

model_config:
  dpt:
    answer_from: both
    # For custom_blip.yaml, which can go on from this run. At this scale, LoRA takes the rate that whole layers do.
    backbone: {lora_rank: 32, lora_alpha: 512, lora_targets: [query, key, value, dense]}
dataset_config:
  dpt_custom: {questions_per_image: 8, calibration_share: 0.1}
optimizer:
  params: {lr: 5.0e-5}
training:
  batch_size: 16
  max_epochs: 0
  num_workers: 0
evaluation:
  batch_size: 64
  examples: 8
