# GQA_DIR=DIR mmf_run config=projects/dpt/gqa_lxmert.yaml
#
# DPT on LXMERT's weights from the hub, which have both pre-trained heads. They expect 36 bottom-up regions, as in
# LXMERT's TSV files. The paper has no such run: the learning rate and the epochs are LXMERT's own for GQA.
includes:
- gqa.yaml

model_config:
  dpt:
    head_dropout: 0.1
    backbone: {type: lxmert}

dataset_config:
  dpt_gqa: {max_regions: 36}

optimizer:
  params: {lr: 1.0e-5, weight_decay: 0.01}
scheduler:
  params: {warmup: 0.1}
training:
  update_frequency: 1
  max_epochs: 4
