# The other options are in common.yaml and answering.yaml.
dataset_config:
  dpt_vqacp2:
    data_dir: ${oc.env:VQA_DIR,${env.data_dir}/datasets/vqa2}
    # It has no val split. `held_out` sets one aside.
    splits:
      train: [train]
      val: []
      test: [test]
    max_regions: 50
