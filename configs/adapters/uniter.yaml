# DPT on the UNITER of MMF's git main. Include this after the config that trains that model.
# Unless `weights` names a checkpoint, it starts with random word vectors.
model: dpt

model_config:
  dpt:
    backbone:
      type: mmf
      model: uniter
      states: "uniter.uniter:0"
      boxes: shares
