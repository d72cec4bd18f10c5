# The options that dataset_config.dpt_gqa, dpt_vqa2, dpt_vqacp2 and dpt_easy_vqa have besides `data_dir` and `splits`.
# For the dpt model they have those of answering.yaml too.

# The share of the training images that are set aside as the val split.
held_out: 0.0
# Train on this share of the training questions, drawn by training.seed.
fraction: 1.0
# Score only the first so many questions of a split, for a quick look.
max_scored: null

# A feature file or folder, or a list of them (docs/features.md). null: those in data_dir.
features: null
# The name of the detector that made the features. null: the one that their format implies.
detector: null
# Patches of photos are not limited.
max_regions: 45
