# Pairs of question and declaration, made of GQA's full answers. Only its question files are needed.
dataset_config:
  dpt_declarations:
    # These four are as for dpt_gqa.
    data_dir: ${oc.env:GQA_DIR,${env.data_dir}/datasets/gqa}
    splits:
      train: [train]
      val: []
      test: [testdev]
    held_out: 0.0
    max_scored: null
    # The share of the yes/no questions that are trained on. They all have the same target.
    yes_no_share: 1.0
    tokenizer: ${model_config.dpt_t5.weights}
