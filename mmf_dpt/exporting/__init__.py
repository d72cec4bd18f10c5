"""`mmf-dpt export`: a run as a folder for this package, or as one for transformers alone."""
