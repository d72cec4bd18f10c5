# GQA_DIR=DIR mmf-dpt sweep config=projects/dpt/gqa_blip_few_shot.yaml
#
# BLIP with no, 16 and 128 examples, scored on other images of train.
includes:
- gqa_blip_cpu.yaml

run_type: train_val

model_config:
  dpt:
    # The tuned model counts only as far as examples that it has not seen bear it out.
    combiner: fitted
dataset_config:
  dpt_gqa:
    splits: {train: [train]}
    held_out: 0.2
    shots: 16
training:
  validate: false

sweep:
  variants: [mlm]
  shots: [0, 16, 128]
  keep_checkpoints: false
