# GQA_DIR=DIR VINVL_DIR=DIR mmf_run config=projects/gap/gqa_dpt.yaml
#
# Both methods, which neither paper tries: DPT on VinVL, whose [CLS] and [MASK] attend to the image with GAP's prior.
includes:
- projects/dpt/gqa.yaml

model_config:
  dpt:
    gap: {prior: grounder}
