# GQA_DIR=DIR VINVL_DIR=DIR mmf-dpt sweep config=projects/dpt/gqa_few_shot.yaml
#
# Figure 4: zero-shot and few-shot accuracy over 5 samples. With mmf_run, it is one run of DPT on 16 shots.
includes:
- gqa_zero_shot.yaml

run_type: train_test

dataset_config:
  dpt_gqa:
    splits: {train: [train]}
    shots: 16

training:
  batch_size: 1
  update_frequency: 1
  max_epochs: 25

sweep:
  variants: [baseline, mask, dynamic, dpt]
  shots: [0, 1, 4, 16, 32, 64, 128]
  seeds: [1, 2, 3, 4, 5]
  keep_checkpoints: false
  changes:
    baseline: {mlm_head: dpt_mlm}
