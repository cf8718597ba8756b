"""Runs each case on every target, gathers the comparisons of all axes, and judges them."""
