"""What only the release, mmf 1.0.0rc10, needs."""
