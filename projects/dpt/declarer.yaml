# GQA_DIR=DIR mmf_run config=projects/dpt/declarer.yaml
#
# The paper's T5 declarer. It ends in save/declarer, which DECLARER_DIR then names for any other config.
model: dpt_t5
datasets: dpt_declarations

training:
  max_updates: 480000
  checkpoint_interval: 100000
