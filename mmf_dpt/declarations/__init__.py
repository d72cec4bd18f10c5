"""Question -> declaration: a statement with a blank where the answer goes."""
