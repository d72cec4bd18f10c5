# What `mmf-dpt sweep` runs: every variant, at every point of the grid, with every number of shots and every seed.
# mmf_run ignores this section.
sweep:
  variants: [baseline, mlm, dpt]
  # Any options, each with a list of values, such as {optimizer.params.lr: [1.0e-5, 3.0e-5]}.
  grid: {}
  # null is the whole training split.
  shots: [null]
  # null is training.seed.
  seeds: [null]
  # false deletes a run's weights once it is scored.
  keep_checkpoints: true
  # What each variant changes: options of model_config.dpt, or whole sections such as `optimizer`. Add your own here.
  # With a preset of configs/adapters/, the variants are `without_dpt`, which is MMF's plain model, and `dpt`.
  changes:
    baseline: {task: baseline}
    mask: {task: mlm, prompt: mask}
    dynamic: {task: mlm, prompt: dynamic}
    mlm_without_cls: {task: mlm, with_cls: false}
    mlm_without_question: {task: mlm, prompt: declaration_only}
    mlm: {task: mlm}
    dpt: {task: mlm_itm}
    plain: {gap: {prior: none}}
    uniform: {gap: {prior: uniform}}
    gap: {gap: {prior: grounder}}
    # RUBi's mask shrinks scores towards 0, which lowers an answer's chance only under a softmax.
    rubi: {gap: {prior: none}, rubi: true, losses: [dpt_mlm, dpt_itm]}
    rubi_gap: {gap: {prior: grounder}, rubi: true, losses: [dpt_mlm, dpt_itm]}
