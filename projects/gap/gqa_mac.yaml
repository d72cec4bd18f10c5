# GQA_DIR=DIR GLOVE_FILE=FILE mmf_run config=projects/gap/gqa_mac.yaml
#
# gqa_updn.yaml, with MAC.
includes:
- gqa_updn.yaml

model_config:
  dpt:
    backbone: {type: mac}
