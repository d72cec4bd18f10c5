# DPT with the settings of the paper and its released code. GAP and RUBi are off.
includes:
- ../trainer.yaml
- ../sweep.yaml

model_config:
  dpt:
    # mlm_itm: the whole method. mlm: no reranking. baseline: no prompt, and a classifier on [CLS].
    task: mlm_itm
    # What follows "question Answer:". declaration. mask: [MASK] alone. dynamic: 16 learned tokens and [MASK].
    # declaration_only is the declaration with nothing before it.
    prompt: declaration
    # rules, or the folder or hub name of a T5 that projects/dpt/declarer.yaml trained.
    declarer: ${oc.env:DECLARER_DIR,rules}
    # Whether the MLM head reads [CLS] beside [MASK].
    with_cls: true
    # K, the number of answers that ITM reranks. 0 is no reranking.
    candidates: 8
    # How many of the K are sampled for each training question; null is all.
    training_candidates: null
    # dpt_mlm is equation 2. dpt_mlm_tags adds how near each answer is to the tags and the question.
    # dpt_mlm_pretrained and dpt_itm_pretrained are equations 13 and 14, for few shots or none.
    # dpt_classifier is that of UpDn and BAN.
    mlm_head: dpt_mlm
    itm_head: dpt_itm
    # When answering, take this share of each answer's score for a blank image off its score. 0 is off.
    calibration: 0.0
    head_dropout: 0.3
    # The heads' learning rate, as a multiple of the optimizer's.
    head_lr_factor: 1.0
    # dpt_mlm is a softmax cross-entropy. dpt_bce in its place judges each answer on its own.
    losses: [dpt_mlm, dpt_itm]
    # In training, a branch that sees only the question takes up its biases.
    rubi: false
    gap:
      # grounder: GAP. uniform: a control that has the gates, but no grounder and no first stage. none.
      prior: none
      # A trained grounder's run folder or weights file; or the config by which to train one on this run's questions.
      grounder: ${oc.env:GROUNDER_DIR,projects/gap/gqa_grounder.yaml}
      # additive or multiplicative.
      form: additive
      # single: on the question and the image. step: on the reasoning step too. auto: step, if the backbone has steps.
      gate: auto
      # How many reasoning steps are refined, from the first.
      steps: 1
      # The length of the first stage, in which the attention learns the prior. 0 leaves it out.
      attention_epochs: 1
      # true makes this run that stage.
      only_attention: false
    # vinvl, uniter, vilt, lxmert, updn, mac or ban. Each type's options are in configs/backbones/.
    backbone: {type: vinvl}

# Any of torch's or MMF's optimizers. The dpt trainer asks for the fused kernel where there is one.
optimizer:
  type: AdamW
  params:
    lr: 5.0e-5
    weight_decay: 0.05

scheduler:
  type: dpt_fvcore
  params:
    shape: linear
    warmup: 0.0

training:
  batch_size: 32
  lr_scheduler: true
  clip_gradients: true
  log_interval: 20
  early_stop:
    criteria: ${datasets}/dpt_accuracy
    minimize: false

evaluation:
  metrics: [dpt_accuracy, dpt_mlm_accuracy]
