# GQA_DIR=DIR VINVL_DIR=DIR mmf_run config=projects/dpt/gqa.yaml
#
# The paper's recipe for GQA balanced: train on train + val, and score testdev.
# Without VINVL_DIR it starts from bert-base-uncased, which falls short of the paper's accuracy.
model: dpt
datasets: dpt_gqa

training:
  batch_size: 32
  update_frequency: 2
  max_epochs: 6
  checkpoint_interval: 10000
