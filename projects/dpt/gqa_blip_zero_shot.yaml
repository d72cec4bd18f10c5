# GQA_DIR=DIR mmf_run config=projects/dpt/gqa_blip_zero_shot.yaml
#
# BLIP ranks GQA's answers with no training on GQA. It needs the photos, and no features.
# Its weights were tuned on VQA v2 and Visual Genome, which has GQA's train and val photos, but not testdev's.
model: dpt
datasets: dpt_gqa
includes:
- ../../configs/recipes/blip.yaml

run_type: test

model_config:
  dpt:
    # Untrained, the declaration and the verifier change no answer.
    task: baseline
dataset_config:
  dpt_gqa: {questions_per_image: 8}
