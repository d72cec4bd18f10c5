# GQA_DIR=DIR mmf-dpt sweep config=projects/dpt/gqa_blip_prompts.yaml
#
# Table 2 on BLIP, and GAP on top. Each variant has the same updates on a part of train, and is scored on other images
# of train.
includes:
- gqa_blip_cpu.yaml

run_type: train_val

dataset_config:
  dpt_gqa:
    splits: {train: [train]}
    held_out: 0.2
    fraction: 0.35
training:
  validate: false

sweep:
  variants: [baseline, mlm, dpt, mask, gap]
  changes:
    # With no attention stage, whose updates the others would lack.
    gap: {task: mlm_itm, gap: {attention_epochs: 0}}
