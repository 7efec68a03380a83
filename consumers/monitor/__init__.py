"""The daemon over HTTP: metrics, probes, read-only predictions and a live page."""
