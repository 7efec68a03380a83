"""Kernels that turn MessagePack and matrices into features."""
