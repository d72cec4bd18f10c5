# GQA_DIR=DIR mmf-dpt sweep config=projects/dpt/gqa_few_shot_bert.yaml
#
# Figure 4 for a laptop: BERT on the detector's tags, trained briefly and scored on a part of testdev.
includes:
- gqa_zero_shot_bert.yaml

run_type: train_test

model_config:
  dpt:
    backbone: {freeze_words: true}

dataset_config:
  dpt_gqa:
    splits: {train: [train]}
    shots: 16
    max_scored: 200

training:
  batch_size: 4
  update_frequency: 1
  max_epochs: 2

sweep:
  variants: [baseline, mask, mlm]
  shots: [0, 16, 128]
  seeds: [1, 2, 3]
  keep_checkpoints: false
  changes:
    baseline: {mlm_head: dpt_mlm}
