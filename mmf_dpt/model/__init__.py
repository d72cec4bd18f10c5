"""The whole model, with no MMF: its options, its input pipeline, its module, and saving and loading it."""
