# DPT on the ViLT of MMF's git main.
model: dpt

model_config:
  dpt:
    backbone:
      type: mmf
      model: vilt
      states: "encoder:0"
      photo_size: 224
      # It looks its heads up by this name, and by default has only these.
      constants: {dataset_name: test}
