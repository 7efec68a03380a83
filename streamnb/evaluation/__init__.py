"""Metrics of predictions, and explanations of them."""
