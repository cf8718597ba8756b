"""Reads a log by its structure: lines, then exceptions, then which of them is the root cause."""
