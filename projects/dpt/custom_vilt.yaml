# DATA_DIR=DIR mmf_run config=projects/dpt/custom_vilt.yaml
#
# Your own questions, from the photos alone, on ViLT's weights from the hub. It wants a GPU.
model: dpt
datasets: dpt_custom
includes:
- ../../configs/recipes/vilt.yaml

training:
  update_frequency: 1
  evaluation_interval: null

evaluation:
  examples: 8
