# DPT on MMF's ViLBERT. Include this after the config that trains that model.
model: dpt

model_config:
  dpt:
    backbone:
      type: mmf
      model: vilbert
      states: "model.bert:0"
      summary: "model.classifier:in"
      boxes: shares
      # Its own head is never run.
      changes: {training_head_type: classification, num_labels: 1}
