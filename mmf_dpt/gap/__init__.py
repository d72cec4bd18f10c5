"""GAP: grounding as attention priors."""
