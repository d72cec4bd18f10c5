# VQA_DIR=DIR VINVL_DIR=DIR mmf-dpt sweep config=projects/dpt/vqa2_prompts.yaml
#
# Table 2 on VQA v2, and the declaration without its question.
includes:
- vqa2.yaml

sweep:
  variants: [baseline, mask, dynamic, mlm_without_cls, mlm, dpt, mlm_without_question]
