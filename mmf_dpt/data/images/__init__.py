"""Photos, region features, and the memory-mapped store."""
