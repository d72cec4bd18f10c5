"""Many runs of one config, and their table and plot."""
