"""Predicts a snippet's calls from the source, without running it."""
