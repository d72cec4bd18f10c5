"""Photos to regions, with a model from the hub."""
