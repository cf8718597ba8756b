"""Reads and writes the Python text that targets run. Nothing here executes it."""
