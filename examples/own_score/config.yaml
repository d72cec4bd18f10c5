# DATA_DIR=DIR mmf_run config=examples/own_score/config.yaml
#
# BLIP on your own table, with a score from outside the package. Run it from the folder that holds examples/.
includes: [projects/dpt/custom_blip.yaml]
env:
  user_dir: examples/own_score

model_config:
  dpt:
    # The tuned model answers alone. Without these two lines, held-out questions decide what counts.
    combiner: sum
    fitted_head: null
    scores:
      colour_share: {weight: 0.5}
