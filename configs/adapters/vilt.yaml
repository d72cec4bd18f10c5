# DPT on the ViLT of MMF's git main. Include this after the config that trains that model.
model: dpt

model_config:
  dpt:
    backbone:
      type: mmf
      model: vilt
      states: "encoder:0"
      photo_size: ${model_config.vilt.image_encoder.params.image_size[0]}
      max_text_length: ${oc.select:model_config.vilt.text_embeddings.max_position_embeddings,64}
      # It looks its head up by the dataset's name, and always has this one.
      changes: {tasks: test}
      constants: {dataset_name: test}
