"""What Python does for text before the kernels split it."""
