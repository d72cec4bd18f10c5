# VQA_DIR=DIR GLOVE_FILE=FILE mmf-dpt sweep config=projects/gap/vqacp2_table1.yaml
#
# The four rows of the supplement's table 1, on VQA-CP v2 test. There is no val split, so the last epoch is scored.
includes:
- configs/recipes/gap.yaml

datasets: dpt_vqacp2

model_config:
  dpt:
    losses: [dpt_bce, dpt_itm]

dataset_config:
  dpt_vqacp2: {max_regions: 100}

sweep:
  variants: [plain, gap, rubi, rubi_gap]
