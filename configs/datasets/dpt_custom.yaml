# Your own data (docs/own_data.md). The other options are in common.yaml and answering.yaml.
dataset_config:
  dpt_custom:
    data_dir: ${oc.env:DATA_DIR,.}
    # Without a split column. true: a photo's split depends on its name alone, so more photos can be added.
    # false: val and test get exactly a tenth each. A run that loads a checkpoint keeps that one's setting.
    stable_split: true
    # The values of the table's split column. Without val rows, the final weights are scored.
    splits:
      train: [train]
      val: [val]
      test: [test]
