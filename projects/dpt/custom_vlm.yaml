# DATA_DIR=DIR mmf_run config=projects/dpt/custom_vlm.yaml
#
# Your own questions, from the photos alone, by LoRA on a chat model that is small enough for a laptop.
# With training.max_epochs=0 it is custom_quick.yaml on that model.
model: dpt
datasets: dpt_custom
includes:
- ../../configs/recipes/vlm.yaml
- ../../configs/recipes/fitted.yaml

model_config:
  dpt:
    answer_from: both
    backbone: {tower: cached, tuned_layers: 16}
dataset_config:
  dpt_custom: {questions_per_image: 4, calibration_share: 0.1}
training:
  batch_size: 16
  max_epochs: 3
  num_workers: 0
evaluation:
  examples: 8
