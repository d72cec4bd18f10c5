# DPT on the UNITER of MMF's git main. Unless `weights` names a checkpoint, that starts with random word vectors.
model: dpt

model_config:
  dpt:
    backbone: {type: mmf, model: uniter, states: "uniter.uniter:0", boxes: shares}
