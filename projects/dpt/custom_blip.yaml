# DATA_DIR=DIR mmf_run config=projects/dpt/custom_blip.yaml
#
# Your own questions, from the photos alone, on BLIP's weights from the hub.
model: dpt
datasets: dpt_custom
includes:
- ../../configs/recipes/blip.yaml

dataset_config:
  dpt_custom: {questions_per_image: 4}
training:
  batch_size: 16
  max_epochs: 4
  num_workers: 0
  evaluation_interval: null
evaluation:
  examples: 8
