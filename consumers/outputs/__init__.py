"""Predictions and rejects, written to files, terminals and topics."""
