"""Datasets and text processors, as MMF registers them."""
