# Your own data (docs/own_data.md). The other options are in common.yaml and answering.yaml.
dataset_config:
  dpt_custom:
    # The folder, or a table in it.
    data_dir: ${oc.env:DATA_DIR,.}
    # A table or a list of them, and the folder of photos, from data_dir. null: those that it has.
    table: null
    images: null
    # Each column's name. auto: any of the usual names. null: no column is read as that.
    columns: {image: auto, question: auto, answer: auto, id: auto, split: auto}
    # Any values of the table's split column. Without val rows, the final weights are scored.
    splits:
      train: [train]
      val: [val]
      test: [test]
