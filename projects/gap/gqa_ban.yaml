# GQA_DIR=DIR GLOVE_FILE=FILE mmf_run config=projects/gap/gqa_ban.yaml
#
# gqa_updn.yaml, with BAN.
includes:
- gqa_updn.yaml

model_config:
  dpt:
    backbone: {type: ban}
