"""Sizes the difference between two results, and can run the two again with changes."""
