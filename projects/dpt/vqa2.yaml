# VQA_DIR=DIR VINVL_DIR=DIR mmf_run config=projects/dpt/vqa2.yaml
#
# DPT on VinVL for VQA v2: train on train, and score val. With `mmf-dpt sweep`, VinVL's rows of table 3.
model: dpt
datasets: dpt_vqa2

model_config:
  dpt:
    backbone: {max_text_length: 158}

training:
  batch_size: 32
  max_epochs: 25
  checkpoint_interval: 20000
