"""Replay: test-then-train over a log, and what is made of the results."""
