"""Starts the targets' workers and runs programs on them."""
