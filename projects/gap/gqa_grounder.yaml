# GQA_DIR=DIR mmf_run config=projects/gap/gqa_grounder.yaml
#
# The grounder, trained on GQA's train questions and their images, and scored on val's scene graphs.
# A run with GAP trains one like it by itself, on its own questions, unless GROUNDER_DIR names this run's folder.
model: dpt_grounder
datasets: dpt_gqa

dataset_config:
  dpt_gqa:
    splits: {train: [train], val: [], test: [val]}
    max_regions: 100
