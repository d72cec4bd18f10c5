# GQA_DIR=DIR mmf_run config=projects/dpt/gqa_blip.yaml
#
# DPT on BLIP, for GPUs. It needs GQA's photos, and no features. The tower's cache takes 0.9 MB for a photo.
model: dpt
datasets: dpt_gqa
includes:
- ../../configs/recipes/blip.yaml

model_config:
  dpt:
    backbone: {tuned_layers: null}
dataset_config:
  dpt_gqa: {questions_per_image: 4, calibration_share: 0.005}
training:
  update_frequency: 4
  max_epochs: 3
  checkpoint_interval: 5000
