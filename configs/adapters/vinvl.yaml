# DPT on the VinVL of MMF's git main. Include this after the config that trains that model. It reads no tags.
model: dpt

model_config:
  dpt:
    backbone:
      type: mmf
      model: vinvl
      states: "vinvl.bert:0"
      boxes: appended
      feature_size: ${model_config.vinvl.img_feature_dim}
