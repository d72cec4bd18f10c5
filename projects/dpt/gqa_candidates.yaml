# GQA_DIR=DIR VINVL_DIR=DIR mmf-dpt sweep config=projects/dpt/gqa_candidates.yaml
#
# Table 9: the number of answers that ITM reranks.
includes:
- gqa.yaml

sweep:
  variants: [k0, k1, k2, k4, k8, k16]
  changes:
    k0: {candidates: 0}
    k1: {candidates: 1}
    k2: {candidates: 2}
    k4: {candidates: 4}
    k8: {candidates: 8}
    k16: {candidates: 16}
