"""Looks into a difference: its cause, its smallest form and the kernels behind it."""
