# DATA_DIR=DIR mmf_run config=projects/dpt/custom_blip.yaml
#
# custom_quick.yaml, with BLIP tuned too. It is the most accurate.
includes:
- custom_quick.yaml

training:
  max_epochs: 3
