# DPT on the MMF Transformer of git main. Include this after the config that trains that model.
model: dpt

model_config:
  dpt:
    backbone:
      type: mmf
      model: mmf_transformer
      # The text must be its first modality, as it is by default.
      states: "backend:0"
      # null, if its image encoder takes regions.
      photo_size: 224
