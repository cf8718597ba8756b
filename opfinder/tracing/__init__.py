"""Runs a snippet in a worker and works out what it called and what it did to memory. Never prints."""
