# DPT on MMF's VisualBERT. Include this after the config that trains that model.
model: dpt

model_config:
  dpt:
    backbone:
      type: mmf
      model: visual_bert
      states: "model.bert:0"
      summary: "model.bert:1"
      # Its own head is never run.
      changes: {training_head_type: classification, num_labels: 1}
