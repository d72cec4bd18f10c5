"""The `dpt` trainer, with its checkpoints, scheduler, evaluation and metrics."""
