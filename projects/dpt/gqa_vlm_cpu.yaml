# GQA_DIR=DIR mmf_run config=projects/dpt/gqa_vlm_cpu.yaml
#
# LoRA on SmolVLM, for a laptop and a small part of GQA. It needs the photos, and no features.
model: dpt
datasets: dpt_gqa
includes:
- ../../configs/recipes/vlm.yaml

model_config:
  dpt:
    backbone: {tower: cached, tuned_layers: 16}
dataset_config:
  dpt_gqa: {questions_per_image: 8, calibration_share: 0.05}
training:
  batch_size: 16
  max_epochs: 1
  num_workers: 0
