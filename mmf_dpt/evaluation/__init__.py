"""Any model on a user's table, with no trainer and no MMF: `evaluate` and `predict`."""
