# DPT with the settings of the paper and its released code. GAP and RUBi are off.
includes:
- ../trainer.yaml
- ../sweep.yaml

model_config:
  dpt:
    # A run or an export to start from (docs/own_data.md). The options that its weights need are taken from it.
    init_from: null
    # mlm_itm: the whole method. mlm: no reranking. baseline: no prompt, and a classifier on [CLS].
    task: mlm_itm
    # What follows "question Answer:". declaration: the declaration. mask: [MASK] alone. dynamic: 16 learned tokens
    # and [MASK]. With declaration_only, the prompt is just the declaration, without the question.
    prompt: declaration
    # rules, or the folder or hub name of a T5 that projects/dpt/declarer.yaml trained.
    # For your own declarer (docs/extending.md): its name, or a section {type: NAME, option: value}.
    declarer: ${oc.env:DECLARER_DIR,rules}
    # Whether the MLM head reads [CLS] as well as [MASK].
    with_cls: true
    # K, the number of answers that ITM reranks. 0 turns reranking off.
    candidates: 8
    # How many of the K candidates are sampled for each training question. null: all.
    training_candidates: null
    # When answering, a candidate whose p1 is under this share of the best is not verified, nor is a best one that is
    # left alone. That is faster, and changes a few answers (docs/speed.md). 0 is exact.
    candidate_floor: 0.0
    # dpt_mlm is equation 2. dpt_mlm_tags adds each answer's similarity to the tags and the question.
    # dpt_mlm_pretrained and dpt_itm_pretrained are equations 13 and 14, for few-shot and zero-shot use.
    # dpt_classifier is the classifier of UpDn and BAN.
    # For your own head (docs/extending.md), either option takes its name, or a section {type: NAME, option: value}.
    mlm_head: dpt_mlm
    itm_head: dpt_itm
    # Scores of your own (docs/extending.md), which are added to p1 + p2: {NAME: {weight: 1.0, option: value}}.
    scores: {}
    # sum: the paper's p1 + p2. fitted: each score's weight comes from held-out questions (docs/fitting.md).
    combiner: sum
    # The frozen encoders that a fitted head reads: a sentence encoder, and image models under any names. null is no head.
    fitted_head: {question: null, photos: {}}
    # For a backbone with a decoder. list: the answer list. free: the decoder's own words. both: the likeliest of either.
    answer_from: list
    # When answering, subtract this multiple of each answer's logit on a content-free image. 0 is off.
    calibration: 0.0
    head_dropout: 0.3
    # The heads' learning rate, as a multiple of the optimizer's.
    head_lr_factor: 1.0
    # dpt_mlm is a softmax cross-entropy. Replace it with dpt_bce for a binary cross-entropy on each answer.
    losses: [dpt_mlm, dpt_itm]
    # RUBi: in training, a question-only branch absorbs the biases of the questions.
    rubi: false
    gap:
      # none: GAP is off. grounder: GAP. uniform: a control with the gates, but no grounder and no attention stage.
      # grad_cam: GAP on where a pretrained BLIP looks, with no grounder to train (configs/priors/grad_cam.yaml).
      # For a prior of your own (docs/extending.md): its name, or a section {type: NAME, option: value}.
      prior: none
      # A trained grounder's run folder or weights file, or a config that trains one on this run's questions.
      grounder: ${oc.env:GROUNDER_DIR,projects/gap/gqa_grounder.yaml}
      # How the prior is combined with the attention: additive or multiplicative.
      form: additive
      # What the gate reads. single: the question and the image. step: also the reasoning step.
      # auto: step, if the backbone has steps.
      gate: auto
      # How many reasoning steps are refined, from the first.
      steps: 1
      # The length of the attention stage, which trains the attention to match the prior. 0 skips it.
      attention_epochs: 1
      # true: this run is only the attention stage.
      only_attention: false
    # blip, vlm, vinvl, uniter, vilt, lxmert, updn, mac or ban; mmf for an MMF model; or your own (docs/extending.md).
    # The built-in types' options are in configs/backbones/.
    backbone: {type: vinvl}

# Any of torch's or MMF's optimizers. The dpt trainer uses the fused kernel if there is one.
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
