"""The parts of training that need no MMF: batches, schedules and precision."""
