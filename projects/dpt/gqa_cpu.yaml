# GQA_DIR=DIR mmf_run config=projects/dpt/gqa_cpu.yaml
#
# gqa.yaml with a small encoder, for a laptop and a small part of GQA.
includes:
- gqa.yaml
- ../../configs/recipes/laptop.yaml

dataset_config:
  dpt_gqa: {max_regions: 12}
