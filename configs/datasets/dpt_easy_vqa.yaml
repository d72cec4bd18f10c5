# The options are those of dpt_gqa.yaml. The data is in the easy-vqa package.
dataset_config:
  dpt_easy_vqa:
    data_dir: null
    splits:
      train: [train]
      val: []
      test: [test]
    held_out: 0.0
    answers: null
    max_regions: 2
    max_scored: null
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
