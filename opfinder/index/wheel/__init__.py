"""Lays an installed torch over the bundled index, and reads only those of its files that a query needs."""
