# GQA_DIR=DIR mmf_run config=projects/gap/gqa_grounder_patches.yaml
#
# The grounder on the patches of BLIP's image tower. It needs the photos, and no detector.
# Any backbone that reads photos can name it in `gap.grounder`. One that has a tower of its own lends it that.
includes:
- gqa_grounder.yaml

model_config:
  dpt_grounder:
    tower: {type: blip}
