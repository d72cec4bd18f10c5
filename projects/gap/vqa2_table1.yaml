# VQA_DIR=DIR GLOVE_FILE=FILE mmf-dpt sweep config=projects/gap/vqa2_table1.yaml
#
# The four rows of the supplement's table 1, on VQA v2 val.
includes:
- vqa2_updn.yaml

sweep:
  variants: [plain, gap, rubi, rubi_gap]
