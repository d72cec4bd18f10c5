"""Answering without MMF: from a run's weights, from an export, or zero-shot."""
