# GQA_DIR=DIR mmf-dpt sweep config=projects/dpt/gqa_cpu_prompts.yaml
#
# Table 2 with the small encoder, for half of gqa_cpu.yaml's epochs.
includes:
- gqa_cpu.yaml

training:
  max_epochs: 2

sweep:
  variants: [baseline, mask, dynamic, mlm_without_cls, mlm, dpt]
