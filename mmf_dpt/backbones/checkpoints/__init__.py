"""Pretrained checkpoints: opening them, and the key layouts in which they are published."""
