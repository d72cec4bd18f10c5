"""What only MMF's git main needs."""
