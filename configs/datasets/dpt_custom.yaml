# Your own data (docs/own_data.md). The other options are in common.yaml and answering.yaml.
dataset_config:
  dpt_custom:
    data_dir: ${oc.env:DATA_DIR,.}
    # The values of the table's split column. Without val rows, the final weights are scored.
    splits:
      train: [train]
      val: [val]
      test: [test]
