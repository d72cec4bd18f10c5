# VQA_DIR=DIR mmf_run config=projects/dpt/vqa2_vilt.yaml
#
# DPT on ViLT for VQA v2, from COCO's photos. With `mmf-dpt sweep`, ViLT's rows of table 3.
model: dpt
datasets: dpt_vqa2
includes:
- ../../configs/recipes/vilt.yaml
