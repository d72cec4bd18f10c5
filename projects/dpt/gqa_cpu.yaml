# GQA_DIR=DIR mmf_run config=projects/dpt/gqa_cpu.yaml
#
# gqa.yaml with a small encoder, for a laptop and a small part of GQA.
# That encoder has never seen an image, so words are matched with the detector's tags for it (docs/method.md).
includes:
- gqa.yaml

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

dataset_config:
  dpt_gqa: {max_regions: 12}

optimizer:
  params: {lr: 3.0e-4}
scheduler:
  params: {warmup: 0.1}
training:
  update_frequency: 1
  max_epochs: 4
  num_workers: 0
