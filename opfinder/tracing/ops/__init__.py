"""Turns the recordings of a statement into its tree of calls."""
