"""Metrics, and the files that a scored run leaves."""
