# GAP's grounder. The supplement gives none of these settings.
includes:
- ../trainer.yaml

model_config:
  dpt_grounder:
    # The frozen BERT, in a folder or on the hub, and how many of its layers are read. null is all.
    weights: sentence-transformers/all-MiniLM-L6-v2
    layers: 2
    # How many of the training questions' commonest words each word is measured against.
    vocabulary_size: 1000
    # Divides the cosine of a word and a region. A lower one gives sharper priors.
    temperature: 0.1
    feature_dropout: 0.4
    # null: it reads the dataset's regions. A backbone's section, such as {type: blip}: the patches of its image tower.
    tower: null

optimizer:
  type: Adam
  params:
    lr: 1.0e-3

scheduler:
  type: dpt_fvcore
  params:
    shape: linear
    warmup: 0.0

training:
  # A question's negatives are the other images of its update.
  batch_size: 64
  max_epochs: 3
  lr_scheduler: true
  early_stop:
    criteria: ${datasets}/dpt_recall@1
    minimize: false

evaluation:
  metrics: [dpt_recall@1, dpt_recall@5, dpt_recall@10]
