"""Runs the kernels, and owns and grows a model's tables."""
