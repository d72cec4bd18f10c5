# What the dpt trainer adds to MMF's options, and the defaults that it changes.
training:
  trainer: dpt
  seed: 88
  # Training ends at the first of the two limits. One that is set later, in an including file or on the command line,
  # replaces the other.
  max_updates: null
  max_epochs: null
  # Forward passes of batch_size questions, over all processes, that make one update.
  update_frequency: 1
  # On BLIP and chat models, the most photos in one pass, and the most tokens of those and their prompts. A larger batch
  # takes several passes, which changes nothing that is learnt. null: 8 and 8192 on a CPU, 32 and 16384 on a GPU.
  batch_photos: null
  batch_tokens: null
  # Whether the val split picks the checkpoint, every evaluation_interval updates, or with null every epoch.
  # false keeps the final weights, so that val can be scored like a test split.
  validate: true
  # auto is bf16 where the hardware has it, and else fp32. Also: bf16, fp16, fp32.
  precision: auto
  # Train the layers of vinvl, uniter and vilt through torch.compile, which needs a C compiler. docs/speed.md says when it pays.
  compile: false
  max_grad_l2_norm: 1.0
  pin_memory: true
  # Weights & Biases. Any other key, such as `tags` or `mode`, goes to `wandb.init`.
  wandb:
    enabled: false
    entity: null
    project: mmf
    name: ${training.experiment_name}
    # Upload each checkpoint as an artifact.
    log_checkpoint: false

env:
  # Where it keeps its files. Empty: in the run's folder.
  wandb_logdir: ${oc.env:MMF_WANDB_LOGDIR,""}

distributed:
  # How long a process waits for the others before the job fails.
  timeout_seconds: 1800

checkpoint:
  # How many of the newest checkpoints stay in models/. -1 is all.
  max_to_keep: 3

evaluation:
  # The most questions that a process scores at a time. null: its share of training.batch_size, but on a GPU at least 256 for
  # the model dpt.
  batch_size: null
  # As for training.
  batch_photos: null
  batch_tokens: null
  # How many questions to print with their declarations and answers.
  examples: 0
  # When a run ends by scoring a split, skip the candidates that cannot win. The answers are the same. Validation in
  # training never does, nor does a run with a metric that may read other scores.
  prune: true
