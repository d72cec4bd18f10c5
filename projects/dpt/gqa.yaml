# GQA_DIR=DIR VINVL_DIR=DIR mmf_run config=projects/dpt/gqa.yaml
#
# Table 1, "DPT bal": train on GQA's balanced train + val, and score testdev.
# Without VINVL_DIR it starts from bert-base-uncased, which falls short of the paper's accuracy.
# gqa_vilt.yaml and gqa_lxmert.yaml use vision-language weights that are on the hub.
model: dpt
datasets: dpt_gqa

training:
  batch_size: 32
  update_frequency: 2
  max_epochs: 6
  checkpoint_interval: 10000
