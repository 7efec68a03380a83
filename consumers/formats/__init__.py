"""A record's value becomes a message: one file for each value format."""
