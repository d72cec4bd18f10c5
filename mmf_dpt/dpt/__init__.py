"""Declaration-based prompt tuning (Liu et al., 2022). Equation numbers are the paper's."""
