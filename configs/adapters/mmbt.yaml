# DPT on MMF's MMBT. Include this after the config that trains that model.
model: dpt

model_config:
  dpt:
    backbone:
      type: mmf
      model: mmbt
      states: "model.bert:0"
      summary: "model.bert:1"
      text_start: -1
      # With direct_features_input it reads regions instead.
      photo_size: 224
      # Its own head is never run. For its end token, the release takes the batch's last column, and git main shifts the text.
      changes: {training_head_type: classification, num_labels: 1, use_modal_end_token: false}
