# GQA_DIR=DIR mmf_run config=projects/dpt/gqa_vilt.yaml
#
# DPT on ViLT's weights from the hub. It needs GQA's photos, and no features. The paper has no such run: the settings
# are ViLT's own for VQA.
model: dpt
datasets: dpt_gqa
includes:
- ../../configs/recipes/vilt.yaml
