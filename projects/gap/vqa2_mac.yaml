# VQA_DIR=DIR GLOVE_FILE=FILE mmf_run config=projects/gap/vqa2_mac.yaml
#
# vqa2_updn.yaml, with MAC.
includes:
- vqa2_updn.yaml

model_config:
  dpt:
    backbone: {type: mac}
