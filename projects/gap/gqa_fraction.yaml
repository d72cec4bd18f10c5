# GQA_DIR=DIR GLOVE_FILE=FILE mmf-dpt sweep config=projects/gap/gqa_fraction.yaml
#
# UpDn, plain and with GAP, on a tenth of the training questions. The grounder learns from that tenth too.
includes:
- gqa_updn.yaml

dataset_config:
  dpt_gqa: {fraction: 0.1}

sweep:
  variants: [plain, gap]
