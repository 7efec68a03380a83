"""The models: one to a file, on a shared base."""
