# GQA_DIR=DIR mmf_run config=projects/dpt/gqa_zero_shot_bert.yaml
#
# Zero-shot DPT with no vision-language weights: BERT reads the detector's tags in place of the regions.
# It has no ITM head, and is not asked yes/no questions.
includes:
- gqa_zero_shot.yaml

model_config:
  dpt:
    task: mlm
    backbone:
      weights: google-bert/bert-base-uncased
      dropout: 0.1
      notice_if_text_only: false

dataset_config:
  dpt_gqa:
    yes_no: false
    max_regions: 0
    tags: distinct

training:
  num_workers: 0
