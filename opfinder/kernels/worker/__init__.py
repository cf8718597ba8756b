"""Runs in child processes, perhaps under another interpreter: only the standard library and torch."""
