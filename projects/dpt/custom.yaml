# DATA_DIR=DIR mmf_run config=projects/dpt/custom.yaml
#
# Your own questions, on the features that `mmf-dpt extract DIR/images DIR/features` makes. The model is that of
# gqa_cpu.yaml, and trains on a laptop.
model: dpt
datasets: dpt_custom
includes:
- ../../configs/recipes/laptop.yaml

dataset_config:
  dpt_custom: {max_regions: 12}
training:
  evaluation_interval: null

evaluation:
  examples: 8
