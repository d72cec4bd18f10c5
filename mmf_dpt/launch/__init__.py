"""Starting jobs: `mmf_run`, its earlier stages, Slurm, `prepare` and sweeps."""
