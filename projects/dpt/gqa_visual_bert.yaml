# GQA_DIR=DIR mmf-dpt sweep config=projects/dpt/gqa_visual_bert.yaml
#
# MMF's own VisualBERT without DPT and with it, from one small BERT, for a laptop and a small part of GQA.
includes:
- projects/visual_bert/configs/vqa2/defaults.yaml
- configs/adapters/visual_bert.yaml

datasets: dpt_gqa

model_config:
  visual_bert:
    bert_model_name: sentence-transformers/all-MiniLM-L6-v2
    hidden_size: 384
    intermediate_size: 1536
    num_hidden_layers: 4
    losses: [{type: cross_entropy}]
  dpt: {training_candidates: 1, head_dropout: 0.1}

dataset_config:
  dpt_gqa: {max_regions: 12}

optimizer:
  params: {lr: 3.0e-4}
scheduler:
  params: {num_warmup_steps: 67, num_training_steps: "${training.max_updates}"}
training: {batch_size: 32, max_updates: 672, num_workers: 0, precision: auto}

sweep:
  seeds: [1, 2, 3]
  keep_checkpoints: false
  changes:
    # Each variant has the better of 1e-4 and 3e-4, with held_out=0.2.
    without_dpt: {optimizer: {params: {lr: 1.0e-4}}}
