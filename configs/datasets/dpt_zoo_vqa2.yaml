# The files of MMF's own vqa2 dataset. The other options are in common.yaml and answering.yaml.
dataset_config:
  dpt_zoo_vqa2:
    data_dir: ${env.data_dir}/datasets
    # train, val, test, or another imdb's name, such as minival2014.
    splits:
      train: [train]
      val: []
      test: [val]
