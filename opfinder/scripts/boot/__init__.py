"""Holds the one file that a checked job finds on its PYTHONPATH."""
