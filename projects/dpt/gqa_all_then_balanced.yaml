# GQA_DIR=DIR VINVL_DIR=DIR mmf_run config=projects/dpt/gqa_all_then_balanced.yaml
#
# Table 1, "DPT", second stage: 2 epochs on the balanced split, from the weights and answers of gqa_all.yaml.
includes:
- gqa.yaml

checkpoint:
  resume_file: ./save/gqa_all/dpt_final.pth
env:
  save_dir: ./save/gqa_all_then_balanced
training:
  max_epochs: 2
