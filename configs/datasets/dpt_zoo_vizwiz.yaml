# The files of MMF's own vizwiz dataset. The other options are in common.yaml and answering.yaml.
dataset_config:
  dpt_zoo_vizwiz:
    data_dir: ${env.data_dir}/datasets
    # train, val or test.
    splits:
      train: [train]
      val: []
      test: [val]
