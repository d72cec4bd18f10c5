# GQA_DIR=DIR VINVL_DIR=DIR mmf-dpt sweep config=projects/dpt/gqa_prompts.yaml
#
# Table 2 on GQA, and the declaration without its question.
includes:
- gqa.yaml

sweep:
  variants: [baseline, mask, dynamic, mlm_without_cls, mlm, dpt, mlm_without_question]
