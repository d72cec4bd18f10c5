# The other options are in common.yaml and answering.yaml.
dataset_config:
  dpt_vqa2:
    data_dir: ${oc.env:VQA_DIR,${env.data_dir}/datasets/vqa2}
    # train, val, testdev or test. The paper trains on train and scores val; the leaderboard takes test.
    splits:
      train: [train]
      val: []
      test: [val]
    max_regions: 50
