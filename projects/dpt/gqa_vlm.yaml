# GQA_DIR=DIR mmf_run config=projects/dpt/gqa_vlm.yaml
#
# LoRA on a chat model, for GPUs. It needs GQA's photos, and the extra `vlm`. This model and these settings are untried.
model: dpt
datasets: dpt_gqa
includes:
- ../../configs/recipes/vlm.yaml

model_config:
  dpt:
    backbone:
      # Under the Apache licence, and small enough for one GPU of 24 GB. It sees a photo at its own size and shape.
      weights: ${oc.env:VLM_WEIGHTS,Qwen/Qwen3-VL-4B-Instruct}
      instruction: "{question}\nAnswer the question using a single word or phrase."
      capitalize: false
      full_stop: false
      lora_rank: 16
      gradient_checkpointing: true
dataset_config:
  dpt_gqa: {questions_per_image: 8, calibration_share: 0.005}
optimizer:
  params: {lr: 1.0e-4}
training:
  update_frequency: 4
  max_epochs: 1
  checkpoint_interval: 2000
