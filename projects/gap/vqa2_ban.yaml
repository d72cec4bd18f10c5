# VQA_DIR=DIR GLOVE_FILE=FILE mmf_run config=projects/gap/vqa2_ban.yaml
#
# vqa2_updn.yaml, with BAN.
includes:
- vqa2_updn.yaml

model_config:
  dpt:
    backbone: {type: ban}
