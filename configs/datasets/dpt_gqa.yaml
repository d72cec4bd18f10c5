dataset_config:
  dpt_gqa:
    data_dir: ${oc.env:GQA_DIR,${env.data_dir}/datasets/gqa}
    # `train` reads train_balanced_questions.json, and `testdev_all` testdev_all_questions.json.
    # With no val split, the final weights are scored.
    splits:
      train: [train, val]
      val: []
      test: [testdev]
    # The share of the training images that are set aside as the val split.
    held_out: 0.0
    # A file of answers. null: those of the checkpoint being loaded, or else of the training split.
    answers: null
    max_regions: 45
    # Score only the first so many questions of a split, for a quick look.
    max_scored: null
    # A control: score each question on another image.
    shuffle_images: false
    processors:
      declarer:
        type: dpt_rule_declarer
        params: {}
      prompt:
        type: dpt_prompt
        params:
          backbone: ${model_config.dpt.backbone}
          task: ${model_config.dpt.task}
          prompt: ${model_config.dpt.prompt}
