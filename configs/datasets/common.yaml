# The options that dataset_config.dpt_gqa, dpt_vqa2 and dpt_easy_vqa have besides `data_dir` and `splits`.

# The share of the training images that are set aside as the val split.
held_out: 0.0
# Train on a sample of so many questions that are not yes/no, drawn by training.seed. null is all questions.
shots: null
# false leaves out the questions whose answer is yes or no, and those two answers.
yes_no: true
# Score only the first so many questions of a split, for a quick look.
max_scored: null
# A control: score each question on another image.
shuffle_images: false

# A file of answers. null: those of the checkpoint being loaded, or else of the training split.
answers: null
# How often the training split must have an answer for it to be listed.
min_answer_count: 1

# A feature file or folder, or a list of them (docs/data.md). null: those in data_dir.
features: null
# The name of the detector that made the features. null: the one that their format implies.
detector: null
# Patches of photos are not limited.
max_regions: 45
# described: "attribute object" for each region. distinct: each object's name, once.
tags: described

# It decides whether features or photos are read.
backbone: ${model_config.dpt.backbone}
processors:
  declarer:
    type: dpt_declarer
    params:
      model: ${model_config.dpt.declarer}
  prompt:
    type: dpt_prompt
    params:
      backbone: ${model_config.dpt.backbone}
      task: ${model_config.dpt.task}
      prompt: ${model_config.dpt.prompt}
