# mmf_run config=projects/dpt/demo.yaml
#
# DPT on easy-VQA's coloured shapes, from their pixels: no data to prepare, and no GPU needed.
model: dpt
datasets: dpt_easy_vqa

model_config:
  dpt:
    candidates: 4
    training_candidates: 1
    head_dropout: 0.0
    backbone:
      weights: sentence-transformers/all-MiniLM-L6-v2
      layers: 2
      dropout: 0.0
      attention_dropout: 0.0
      freeze_words: true
      notice_if_text_only: false

optimizer:
  params: {lr: 5.0e-4}
scheduler:
  params: {warmup: 0.1}
training:
  max_updates: 700
  num_workers: 0
evaluation:
  examples: 8
