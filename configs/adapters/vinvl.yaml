# DPT on the VinVL of MMF's git main. It reads no tags.
model: dpt

model_config:
  dpt:
    backbone: {type: mmf, model: vinvl, states: "vinvl.bert:0", boxes: appended}
