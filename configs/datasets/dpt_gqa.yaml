# The other options are in common.yaml and answering.yaml.
dataset_config:
  dpt_gqa:
    data_dir: ${oc.env:GQA_DIR,${env.data_dir}/datasets/gqa}
    # `train` reads train_balanced_questions.json, and `testdev_all` testdev_all_questions.json.
    # With no val split, the final weights are scored.
    splits:
      train: [train, val]
      val: []
      test: [testdev]
