"""The real daemon on a generated stream."""
