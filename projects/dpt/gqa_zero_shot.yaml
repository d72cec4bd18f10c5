# GQA_DIR=DIR VINVL_DIR=DIR mmf_run config=projects/dpt/gqa_zero_shot.yaml
#
# Equations 13 and 14: VinVL's pre-trained heads answer with no training.
includes:
- gqa.yaml

run_type: test

model_config:
  dpt:
    mlm_head: dpt_mlm_pretrained
    itm_head: dpt_itm_pretrained
