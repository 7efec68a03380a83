"""Compiling and caching kernels, the arrays that they work on, and machine instructions."""
