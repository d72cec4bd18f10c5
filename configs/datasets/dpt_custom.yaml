# Your own data (docs/own_data.md). The other options are in common.yaml and answering.yaml.
dataset_config:
  dpt_custom:
    # The folder, or a table in it.
    data_dir: ${oc.env:DATA_DIR,.}
    # A table or a list of them, and the folder of photos, from data_dir. null: those that it has.
    table: null
    images: null
    # Each column's name. auto: any of the usual names. null: no column is read as that.
    columns:
      image: auto
      question: auto
      answer: auto
      choices: auto
      id: auto
      split: auto
      # Of a sheet with a column for each question: those columns. null: the ones with a "?" in their names.
      questions: null
      # Whether an answer that is a choice's number counts from 0 or from 1. null: as the table shows.
      count_from: null
    # Where nested records have their questions: a section of paths, or a YAML file of one. null: configs/layouts.yaml.
    layout: null
    # Any values of the table's split column. Without val rows, the final weights are scored.
    splits:
      train: [train]
      val: [val]
      test: [test]
