# GQA_DIR=DIR mmf_run config=projects/dpt/declarer_cpu.yaml
#
# declarer.yaml in minutes, for a laptop and a few thousand pairs.
includes:
- declarer.yaml

model_config:
  dpt_t5: {dropout: 0.0, freeze_words: true}

dataset_config:
  dpt_declarations:
    splits: {train: [train]}
    yes_no_share: 0.25

optimizer:
  params: {lr: 1.0e-3}
scheduler:
  params: {warmup: 0.05}
training:
  batch_size: 16
  max_updates: 1000
  max_epochs: 5
