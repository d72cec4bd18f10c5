"""Question files, answer lists and the region store."""
