# The data is in the easy-vqa package. The other options are in common.yaml and answering.yaml.
dataset_config:
  dpt_easy_vqa:
    data_dir: null
    splits:
      train: [train]
      val: []
      test: [test]
