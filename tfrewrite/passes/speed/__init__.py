"""Rewrites that only make a model with open sizes faster. Rounding may change, and nothing else."""
