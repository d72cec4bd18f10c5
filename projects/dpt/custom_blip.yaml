# DATA_DIR=DIR mmf_run config=projects/dpt/custom_blip.yaml
#
# Your own questions, from the photos alone, on BLIP's weights from the hub.
model: dpt
datasets: dpt_custom
includes:
- ../../configs/recipes/blip.yaml

model_config:
  dpt:
    answer_from: both
    # The weights' own size, null, shows more of a photo, and its tower takes over three times as long.
    backbone: {image_size: 224}
dataset_config:
  dpt_custom: {questions_per_image: 4, calibration_share: 0.1}
optimizer:
  params: {lr: 5.0e-5}
training:
  batch_size: 16
  max_epochs: 3
  num_workers: 0
  evaluation_interval: null
evaluation:
  examples: 8
