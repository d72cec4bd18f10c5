# DPT on the LXMERT of MMF's git main. Include this after the config that trains that model.
model: dpt

model_config:
  dpt:
    backbone:
      type: mmf
      model: lxmert
      states: "model.bert:0:0"
      summary: "model.bert:1"
      boxes: shares
      # MMF's LXMERT swaps these two, and would attend to padding.
      mask_field: segment_ids
      segments_field: input_mask
      # It reads this field, and uses it only to pre-train.
      constants: {lm_label_ids: null}
      # Its own head is never run.
      changes: {training_head_type: classification, num_labels: 1}
