# GQA_DIR=DIR VINVL_DIR=DIR mmf_run config=projects/dpt/gqa_all.yaml
#
# Table 1, "DPT", first stage: 5 epochs on GQA's "all" split. gqa_all_then_balanced.yaml is the second.
includes:
- gqa.yaml

dataset_config:
  dpt_gqa:
    splits: {train: [train_all, val_all]}

env:
  save_dir: ./save/gqa_all
training:
  batch_size: 48
  update_frequency: 1
  max_epochs: 5
  checkpoint_interval: 100000
