"""Streaming Naive Bayes."""
