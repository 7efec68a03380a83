"""Compiled code: free functions that compute on arrays."""
