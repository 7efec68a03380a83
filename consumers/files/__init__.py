"""Logs on disk or standard input, read as batches in constant memory."""
