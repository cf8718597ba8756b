"""Processes and files. Knows nothing of PyTorch, and needs only the standard library."""
