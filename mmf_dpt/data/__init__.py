"""Datasets, their question tables and their images."""
