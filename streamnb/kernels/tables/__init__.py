"""Kernels that find, count, evict and transfer a model's fields and terms."""
