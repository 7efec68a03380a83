"""Model files, and the deltas that workers share."""
