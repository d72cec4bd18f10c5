# The files of MMF's own gqa dataset. The other options are in common.yaml and answering.yaml.
dataset_config:
  dpt_zoo_gqa:
    data_dir: ${env.data_dir}/datasets
    # `val` reads val_balanced_questions.npy, and `val_all` val_all_questions.npy.
    splits:
      train: [train]
      val: []
      test: [val]
