# DATA_DIR=DIR mmf_run config=projects/dpt/custom_vlm_24gb.yaml
#
# custom_vlm.yaml on a larger chat model, for a GPU of 24 GB by `mmf-dpt prepare`'s estimate. It needs the extra `vlm`.
# This model and these settings are untried.
includes:
- custom_vlm.yaml

model_config:
  dpt:
    backbone:
      weights: ${oc.env:VLM_WEIGHTS,Qwen/Qwen3-VL-4B-Instruct}
      instruction: "{question}\nAnswer the question using a single word or phrase."
      capitalize: false
      full_stop: false
      tower: frozen
      tuned_layers: null
      lora_rank: 16
      gradient_checkpointing: true
optimizer:
  params: {lr: 1.0e-4}
training:
  batch_tokens: 8192
  num_workers: 4
evaluation:
  batch_size: 64
  batch_tokens: 16384
