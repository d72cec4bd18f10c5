# GQA_DIR=DIR mmf_run config=projects/dpt/declarer.yaml
#
# The paper's T5 declarer, on GQA's "all" split. It ends in save/declarer, which DECLARER_DIR names for other configs.
model: dpt_t5
datasets: dpt_declarations

dataset_config:
  dpt_declarations:
    splits: {train: [train_all]}

training:
  max_updates: 480000
  checkpoint_interval: 100000
