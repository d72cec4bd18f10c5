# A small encoder, for some thousands of questions on a CPU.
# It has never seen an image, so words are matched with the detector's tags for it (docs/method.md).
model_config:
  dpt:
    training_candidates: 1
    mlm_head: dpt_mlm_tags
    head_dropout: 0.1
    head_lr_factor: 4.0
    backbone:
      weights: sentence-transformers/all-MiniLM-L6-v2
      layers: 4
      tags: links
      feature_scale: 0.03
      dropout: 0.1
      attention_dropout: 0.0
      notice_if_text_only: false

optimizer:
  params: {lr: 3.0e-4}
scheduler:
  params: {warmup: 0.1}
training:
  update_frequency: 1
  max_epochs: 4
  num_workers: 0
