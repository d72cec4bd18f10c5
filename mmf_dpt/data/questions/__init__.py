"""Question tables, their splits, and answer lists."""
