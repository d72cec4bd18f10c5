# VQA_DIR=DIR mmf_run config=projects/dpt/vqa2_blip.yaml
#
# DPT on BLIP for VQA v2, from COCO's photos. These weights were tuned on val too, so the score on val is too high.
# For a fair one, predict `test` and send it to the leaderboard.
model: dpt
datasets: dpt_vqa2
includes:
- ../../configs/recipes/blip.yaml

model_config:
  dpt:
    backbone: {tuned_layers: null}
dataset_config:
  dpt_vqa2: {questions_per_image: 4, calibration_share: 0.005}
training:
  update_frequency: 4
  max_epochs: 3
  checkpoint_interval: 5000
