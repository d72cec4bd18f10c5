# The options that a dataset has for a model that answers, besides those of common.yaml.

# Train on a sample of so many questions that are not yes/no, drawn by training.seed. null is all questions.
shots: null
# false leaves out the questions whose answer is yes or no, and those two answers.
yes_no: true
# Where there is no val split, this share of the training images is set aside to calibrate the confidence.
calibration_share: 0.0
# A control: score each question on another image.
shuffle_images: false

# In training, up to so many questions on one image follow each other, and so share the work on it. Above 1, a split is
# also scored image by image. Its results keep their order.
questions_per_image: 1

# A file of answers. null: those of the checkpoint being loaded, or else of the training split.
answers: null
# How often the training split must have an answer for it to be listed. null: 1 for GQA, and 9 for VQA.
min_answer_count: null

# described: "attribute object" for each region. distinct: each object's name, once.
tags: described

# Either may be a subclass of ours (docs/extending.md). They take their options from model_config.dpt.
processors:
  declarer: {type: dpt_declarer, params: {}}
  prompt: {type: dpt_prompt, params: {}}
