# GQA_DIR=DIR mmf-dpt sweep config=projects/dpt/gqa_cpu_prompts.yaml
#
# Table 2 with the small encoder.
includes:
- gqa_cpu.yaml

sweep:
  variants: [baseline, mask, dynamic, mlm_without_cls, mlm, dpt]
