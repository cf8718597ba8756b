"""Evaluates the conditions in the source against what a query says."""
