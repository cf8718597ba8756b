"""Sizes the differences between results, and judges them."""
