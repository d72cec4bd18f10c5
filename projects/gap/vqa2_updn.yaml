# VQA_DIR=DIR GLOVE_FILE=FILE mmf_run config=projects/gap/vqa2_updn.yaml
#
# UpDn with GAP on VQA v2. As in the supplement, the figure is that of the epoch that is best on val.
includes:
- configs/recipes/gap.yaml

datasets: dpt_vqa2
run_type: train_val

model_config:
  dpt:
    losses: [dpt_bce, dpt_itm]

dataset_config:
  dpt_vqa2:
    splits: {train: [train], val: [val], test: [test]}
    max_regions: 100
