# GQA_DIR=DIR GLOVE_FILE=FILE mmf_run config=projects/gap/gqa_updn.yaml
#
# UpDn with GAP on GQA's balanced splits: the grounder, the attention, and then the answers.
# The epoch that is best on val is scored on testdev. model_config.dpt.gap.prior=none is the plain model.
includes:
- configs/recipes/gap.yaml

datasets: dpt_gqa

dataset_config:
  dpt_gqa:
    splits: {train: [train], val: [val], test: [testdev]}
    max_regions: 100
