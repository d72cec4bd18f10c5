# A fitted head and a fitted combiner (docs/fitting.md), on any backbone that reads photos.
model_config:
  dpt:
    combiner: fitted
    fitted_head:
      question: ${oc.env:QUESTION_ENCODER,sentence-transformers/all-MiniLM-L6-v2}
      photos:
        dinov2: ${oc.env:DINOV2_WEIGHTS,facebook/dinov2-small}
        siglip: ${oc.env:SIGLIP_WEIGHTS,google/siglip-base-patch16-224}

training:
  # Held-out questions are scored after each epoch. Tuning ends once its best is over `patience` updates old.
  evaluation_interval: null
  early_stop: {enabled: true, patience: 200}
checkpoint:
  max_to_keep: 0
