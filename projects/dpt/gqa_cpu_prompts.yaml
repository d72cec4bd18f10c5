# GQA_DIR=DIR mmf-dpt sweep config=projects/dpt/gqa_cpu_prompts.yaml
#
# The paper's main claim on a proxy: the small encoder, for half of gqa_cpu.yaml's epochs.
includes:
- gqa_cpu.yaml

training:
  max_epochs: 2

sweep:
  variants: [baseline, mask, mlm, dpt]
  seeds: [1, 2, 3]
  changes:
    # Its best of 7.5e-5 to 6e-4, with held_out=0.2.
    baseline: {optimizer: {params: {lr: 1.5e-4}}}
