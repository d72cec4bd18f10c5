# GQA_DIR=DIR mmf_run config=projects/dpt/gqa_blip_cpu.yaml
#
# DPT on BLIP's upper layers, for a laptop and a small part of GQA. It needs the photos, and no features.
model: dpt
datasets: dpt_gqa
includes:
- ../../configs/recipes/blip.yaml

dataset_config:
  dpt_gqa: {questions_per_image: 8, calibration_share: 0.05}
training:
  batch_size: 16
  max_epochs: 1
  num_workers: 0
